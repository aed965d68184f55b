"""The fast path against eager fp32, on a study's test rows: their scores, and the pixels that they share."""

import argparse
import os
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from fewslide.cohort.cohort import Cohort
from fewslide.inference.loading import load_model
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import main_scores, score_slides
from fewslide.loading.study import load_study
from fewslide.models.device import Device

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path)
parser.add_argument("study", type=Path)
parser.add_argument("--window", type=int, required=True, help="No larger than the rows, so that they use it.")
options = parser.parse_args()
model, test, device = load_model(options.model), Cohort.read(load_study(options.study)).test, Device.choose()
model.config = model.config.model_copy(update={"window": options.window})

scored_slides = {}
for name, (used, worthwhile) in {"fast": (device, 1), "eager": (replace(device, bf16=False), np.inf)}.items():
    with (
        patch("fewslide.inference.compiled.WORTHWHILE_PIXELS", worthwhile),
        patch.dict(os.environ, {"FEWSLIDE_FP32": "1"} if name == "eager" else {}),
    ):
        predictor = Predictor(model, used)
        scored_slides[name] = score_slides(predictor, test, name)
    print(f"{name}: {main_scores(scored_slides[name], predictor.task).round(4)}")
if model.config.task == "segment":
    views = [sample.row.slide.at(model.config.mpp) for sample in test]
    fast, eager = (
        np.concatenate(
            [item.predicted.area.read(v.scale, v.whole).ravel() for item, v in zip(items, views, strict=True)]
        )
        for items in scored_slides.values()
    )
    print(f"{(fast == eager)[eager != 255].mean():.3%} of the pixels are alike")
