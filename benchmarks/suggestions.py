"""Train on suggested regions, and on random draws of as many cases and regions.

Labels are hidden while choosing. Each row of the study must be annotated, and no larger than a region.
Other arguments go to `fewslide train`.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from measure import run_command
from studies import write_study

import fewslide
from fewslide.loading.study import load_study


def drawn_like(chosen, rows, seed):
    """For each chosen case a random one, with as many random regions."""
    rng, drawn = np.random.default_rng(seed), []
    by_case = {row.case: [other for other in rows if other.case == row.case] for row in rows}
    for count in sorted((len(case["regions"]) for case in chosen), reverse=True):
        own = by_case.pop(rng.choice([case for case, own in by_case.items() if len(own) >= count]))
        drawn += [own[index].name for index in rng.permutation(len(own))[:count]]
    return drawn


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("-n", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options, passed_on = parser.parse_known_args()
    rows, out = load_study(options.study).rows, options.out.resolve()
    train = [row for row in rows if row.split == "train"]

    def study_with(names, folder):
        shown = [r if r.split == "test" or r.name in names else replace(r, annotations=None) for r in rows]
        return write_study(options.study, shown, folder)

    chosen = fewslide.suggest(study_with([], out / "hidden"), options.n, out / "suggest").results["cases"]
    paths = {region["slide"] for case in chosen for region in case["regions"]}
    suggested = [row.name for row in train if str(row.slide.path.resolve()) in paths]
    arms = [("suggested", suggested, seed) for seed in range(3)]
    for kind, names, seed in arms + [("random", drawn_like(chosen, train, seed), seed) for seed in range(5)]:
        folder = out / f"{kind}-{options.n}-{seed}"
        run_command("train", study_with(names, folder), "--out", folder / "run", "--seed", seed, *passed_on)
        scores = json.loads((folder / "run/metrics.json").read_text())["test"]["classes"]
        print(
            kind, seed, len(names), "regions", {name: own["dice"] for name, own in scores.items()}, flush=True
        )


if __name__ == "__main__":
    main()
