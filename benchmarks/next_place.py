"""Score the live model as strokes are added, at random places and where Next says."""

import argparse
from pathlib import Path

import numpy as np
from annotator import Annotator, annotate, labelled_study, live_model
from scoring_live import dice

COUNTS = {"random": (25, 50, 100, 200), "next": (25, 50, 75, 100, 125, 150, 200)}


def curve(model, study, truth, seed, arm):
    """Return the Dice after each of the arm's counts of strokes, and take the strokes away again."""
    scores, annotator = [], Annotator(study, truth, seed)
    for count, marks in enumerate(annotate(annotator, COUNTS[arm][-1], model, arm == "next"), 1):
        if count in COUNTS[arm]:
            model.wait()
            scores.append(dice(model, study, truth))
        if count == COUNTS[arm][-1]:
            for row in marks:
                model.set_marks(row, [])
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth", type=Path, help="a study whose rows all have their true labels")
    parser.add_argument("--split", type=Path, help="a study that gives the rows to use, and their splits")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cache", type=Path, required=True)
    given = parser.parse_args()
    study, truth = labelled_study(given.truth, given.split)
    curves = {arm: [] for arm in COUNTS}
    for seed in range(given.seeds):
        model = live_model(study, seed, given.cache)
        for arm, own in curves.items():
            own.append(curve(model, study, truth, seed, arm))
            print(f"seed {seed}, {arm}:", np.round(own[-1], 3), flush=True)
        model.close()
    means = {arm: np.mean(own, axis=0) for arm, own in curves.items()}
    for arm, own in curves.items():
        cells = zip(COUNTS[arm], means[arm], np.std(own, axis=0), strict=True)
        print(f"{arm}:", ", ".join(f"{count}: {mean:.3f} ± {spread:.3f}" for count, mean, spread in cells))
    for count, goal in zip(COUNTS["random"], means["random"], strict=True):
        enough = [own for own, score in zip(COUNTS["next"], means["next"], strict=True) if score >= goal]
        print(f"The Dice of {count} random strokes takes Next", enough[0] if enough else "over 200")


if __name__ == "__main__":
    main()
