"""Ultralytics' YOLOv8n from random weights, with the paper's augmentation: python fit.py FOLDER EPOCHS."""

import sys
from pathlib import Path
from unittest.mock import patch

from safetensors.torch import save_file
from ultralytics import YOLO

folder, epochs = Path(sys.argv[1]).resolve(), int(sys.argv[2])
augmentation = {"hsv_h": 0.2, "degrees": 90, "flipud": 0.5}
model = YOLO("yolov8n.yaml")
with patch("ultralytics.data.utils.check_font"):  # It would download one.
    model.train(
        data=folder / "data.yaml",
        epochs=epochs,
        imgsz=512,
        batch=4,
        nbs=4,
        val=False,
        plots=False,
        pretrained=False,
        device="cpu",
        save_dir=folder / "run",
        **augmentation,
    )
state = YOLO(folder / "run/weights/last.pt").model.float().state_dict()
save_file({f"yolo.{key}": value.contiguous() for key, value in state.items()}, folder / "weights.safetensors")
