"""Ultralytics' YOLOv8n from random weights, augmented as in the paper: python fit.py FOLDER EPOCHS TILE."""

import sys
from pathlib import Path

from safetensors.torch import save_file
from ultralytics import YOLO

folder, epochs, tile = Path(sys.argv[1]).resolve(), int(sys.argv[2]), int(sys.argv[3])
augmentation = {"hsv_h": 0.2, "degrees": 90, "flipud": 0.5}
model = YOLO("yolov8n.yaml")
model.train(
    data=folder / "data.yaml",
    epochs=epochs,
    imgsz=tile,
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
