"""Score the live model on the true labels of suggested regions, and of as many random ones.

Labels are hidden while choosing. Each row of the study must be annotated, and no larger than a region.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from annotator import labelled_study
from scoring_live import dice
from studies import write_study

import fewslide
from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.labels import Labels
from fewslide.live.model import LiveModel, LiveSettings

NOTHING = Labels(ShapeRaster([], []))


def drawn_like(chosen, rows, seed):
    """For each chosen case a random one, with as many random regions."""
    rng, drawn = np.random.default_rng(seed), []
    by_case = {row.case: [other for other in rows if other.case == row.case] for row in rows}
    for count in sorted((len(case["regions"]) for case in chosen), reverse=True):
        own = by_case.pop(rng.choice([case for case, own in by_case.items() if len(own) >= count]))
        drawn += [own[index] for index in rng.permutation(len(own))[:count]]
    return drawn


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth", type=Path, help="a study whose rows all have their true labels")
    parser.add_argument("--split", type=Path, help="a study that gives the rows to use, and their splits")
    parser.add_argument("-n", type=int, nargs="+", default=[5, 10], help="the numbers of cases")
    parser.add_argument("--seeds", type=int, default=3, help="of suggest; each gets three random draws")
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    study, truth = labelled_study(given.truth, given.split)
    out, train = (
        given.out.resolve(),
        {row: replace(row, annotations=None) for row in truth if row.split == "train"},
    )
    hidden = write_study(given.truth, train.values(), out / "hidden")
    by_path = {str(row.slide.path.resolve()): row for row in train}
    model = LiveModel(list(train.values()), LiveSettings.of(study), out / "suggest/stages/features")
    model.wait(whole_sample=True)

    def score(rows):
        for row in rows:
            model.set_annotations(train[row], truth[row])
        model.wait()
        result = dice(model, study, truth)
        for row in rows:
            model.set_annotations(train[row], NOTHING)
        model.wait()
        return result

    scores = {(count, arm): [] for count in given.n for arm in ("suggested", "random")}
    for seed in range(given.seeds):
        # The first cases of a longer list are those of a shorter one.
        cases = fewslide.suggest(hidden, max(given.n), out / "suggest", settings={"seed": seed}).results[
            "cases"
        ]
        for count in given.n:
            rows = [by_path[region["slide"]] for case in cases[:count] for region in case["regions"]]
            scores[count, "suggested"].append(score(rows))
            for draw in range(3):
                scores[count, "random"].append(score(drawn_like(cases[:count], list(train), [seed, draw])))
            print(f"seed {seed}: {len(rows)} regions of {count} cases", flush=True)
    model.close()
    for (count, arm), own in scores.items():
        print(f"{count} cases, {arm}: {np.mean(own):.3f} (from {min(own):.3f} to {max(own):.3f})")


if __name__ == "__main__":
    main()
