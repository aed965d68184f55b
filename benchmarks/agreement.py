"""The fast path against eager fp32, on annotated training rows: their scores, and the pixels alike."""

import argparse
import os
import tempfile
import time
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
parser.add_argument(
    "--window", type=int, help="One no larger than the rows tries the code for whole windows."
)
parser.add_argument("--rows", type=int, default=60, help="They are spread evenly over the table.")
options = parser.parse_args()
model, annotated = load_model(options.model), Cohort.read(load_study(options.study)).annotated
model.config = model.config.model_copy(update={"window": options.window or model.config.window})
chosen = annotated[:: max(len(annotated) // options.rows, 1)][: options.rows]

scored_slides = {}
with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder))
    for name, least_pixels in {"fast": 1, "eager": np.inf}.items():
        with (
            patch("fewslide.inference.compiled.WORTHWHILE_PIXELS", least_pixels),
            patch("fewslide.inference.graph.FIXED_SHAPE_PIXELS", least_pixels),
            patch.dict(os.environ, {"FEWSLIDE_FP32": "1"} if name == "eager" else {}),
        ):
            predictor = (
                Predictor.open(Path(folder), "auto") if name == "fast" else Predictor(model, Device.choose())
            )
            start = time.process_time()
            scored_slides[name] = score_slides(predictor, chosen, name)
        scores = main_scores(scored_slides[name], predictor.task).round(4)
        print(f"{name}: {scores}, in {time.process_time() - start:.1f} s of processor time")
if model.config.task == "segment":
    views = [sample.row.slide.at(model.config.mpp) for sample in chosen]
    fast, eager = (
        np.concatenate(
            [item.predicted.area.read(v.scale, v.whole).ravel() for item, v in zip(items, views, strict=True)]
        )
        for items in scored_slides.values()
    )
    print(f"{(fast == eager)[eager != 255].mean():.3%} of the pixels are alike")
