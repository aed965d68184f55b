"""Ultralytics with SAHI, at level 0: python detect.py WEIGHTS SLIDE WINDOW OVERLAP CONFIDENCE IOU OUT

It writes a line of JSON for each object, and no picture.
"""

import json
import sys
from pathlib import Path

import tifffile
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction

sys.modules["openvino_telemetry"] = None
weights, path, window, overlap, confidence, iou, out = sys.argv[1:]
model = AutoDetectionModel.from_pretrained(
    "ultralytics",
    model_path=weights,
    confidence_threshold=float(confidence),
    device="cpu",
    image_size=int(window),
    task="detect",
)
# A window holds more cells than the default of 300. Boxes are suppressed as fewslide does it.
model.model.overrides |= {"max_det": 10_000, "iou": float(iou), "agnostic_nms": True}
result = get_sliced_prediction(
    tifffile.imread(path, key=0),  # It is several times faster than OpenSlide.
    model,
    *[int(window)] * 2,
    *[int(overlap) / int(window)] * 2,
    perform_standard_pred=False,
    postprocess_type="NMS",
    postprocess_match_metric="IOU",
    postprocess_match_threshold=float(iou),
    postprocess_class_agnostic=True,
    verbose=0,
)
with Path(out).open("w") as file:
    for found in result.object_prediction_list:
        print(
            json.dumps([*found.bbox.to_xyxy(), found.score.value, found.category.name], default=float),
            file=file,
        )
