"""Whether flagged and uncertain test images score worse with a segmenter."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from flags import spoilt, spread
from scipy.stats import spearmanr
from spoilings import HELD_OUT

from fewslide.flags.reasons import Flagger
from fewslide.inference.loading import load_model
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import main_scores, score_slides
from fewslide.loading.checks import checked
from fewslide.models.device import Device


def dice(scored, task):
    return f"{np.nanmean(main_scores(scored, task)):.3f} ({len(scored)})" if scored else "none"


def compare(name, scored, flagger, task):
    flags = [flagger.flags(item.sample.row.slide, item.predicted) for item in scored]
    flagged, passed = (
        [item for item, own in zip(scored, flags, strict=True) if bool(own.reasons) == side]
        for side in (True, False)
    )
    shares = np.array([own.uncertain_share or 0 for own in flags])
    print(
        f"{name:30} all {dice(scored, task)}, flagged {dice(flagged, task)}, others {dice(passed, task)}, "
        f"mostly uncertain {(shares > 0.5).sum()}",
        flush=True,
    )
    return shares


def rank(scored, shares, task):
    errors = [1 - np.trace(item.state) / item.state.sum() for item in scored]
    quarters = [dice([scored[i] for i in part], task) for part in np.array_split(np.argsort(shares), 4)]
    print(f"  By quarters of rising uncertain share: {', '.join(quarters)}")
    print(f"  Spearman's correlation with the share of wrong pixels: {spearmanr(shares, errors)[0]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("--images", type=int, default=20, help="How many are spoilt in each way.")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    test = checked(options.study, {})[1].test
    predictor, flagger = Predictor(load_model(options.model), Device.choose("cpu")), Flagger.of(options.model)
    clean = score_slides(predictor, test, "Clean")
    rank(clean, compare("clean", clean, flagger, predictor.task), predictor.task)
    originals, copies = spread(clean, options.images), []
    compare("the originals", originals, flagger, predictor.task)
    with tempfile.TemporaryDirectory() as name:
        for kind, spoil in HELD_OUT.items():
            samples = [
                replace(s, row=replace(s.row, slide=spoilt(s.row.slide, spoil, Path(name))))
                for s in (item.sample for item in originals)
            ]
            scored = score_slides(predictor, samples, kind)
            compare(kind, scored, flagger, predictor.task)
            copies += scored
        rank(copies, compare("all spoilt copies", copies, flagger, predictor.task), predictor.task)


if __name__ == "__main__":
    main()
