"""The fast path against eager fp32, on a study's test rows: their scores, and the pixels that they share."""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import judge, main_scores
from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.runs.cohort import Cohort
from fewslide.study.study import Study

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path)
parser.add_argument("study", type=Path)
parser.add_argument("--window", type=int, required=True, help="No larger than the rows, so that they use it.")
options = parser.parse_args()
model, test, device = Model.load(options.model), Cohort.read(Study.load(options.study)).test, Device.choose()
model.card = model.card.model_copy(update={"window": options.window})

judged = {}
for name, (used, worthwhile) in {"fast": (device, 1), "eager": (replace(device, bf16=False), np.inf)}.items():
    with patch("fewslide.inference.compiled.WORTHWHILE_PIXELS", worthwhile):
        predictor = Predictor(model, used)
        judged[name] = judge(predictor, test, name)
    print(f"{name}: {main_scores(judged[name], predictor.task).round(4)}")
if model.card.task == "segment":
    views = [sample.row.slide.at(model.card.mpp) for sample in test]
    fast, eager = (
        np.concatenate(
            [item.predicted.area.read(v.scale, v.whole).ravel() for item, v in zip(items, views, strict=True)]
        )
        for items in judged.values()
    )
    print(f"{(fast == eager)[eager != 255].mean():.3%} of the pixels are alike")
