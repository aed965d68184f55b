"""Ultralytics with SAHI: python detect.py WEIGHTS SLIDE WINDOW OVERLAP CONFIDENCE OUT, at level 0."""

import json
import os
import sys
from pathlib import Path

import openslide
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction
from ultralytics.utils import torch_utils

torch_utils.NUM_THREADS = os.cpu_count()  # By default it leaves a core idle.
weights, path, window, overlap, confidence, out = sys.argv[1:]
model = AutoDetectionModel.from_pretrained(
    "ultralytics",
    model_path=weights,
    confidence_threshold=float(confidence),
    device="cpu",
    image_size=int(window),
)
model.model.overrides["max_det"] = 10_000  # A window holds more cells than the default of 300.
slide, share = openslide.OpenSlide(path), int(overlap) / int(window)
result = get_sliced_prediction(
    slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"),
    model,
    *[int(window)] * 2,
    *[share] * 2,
    perform_standard_pred=False,
    verbose=0,
)
Path(out).write_text(json.dumps(result.to_coco_predictions(), default=float))
