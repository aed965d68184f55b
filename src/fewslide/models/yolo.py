"""YOLOv8 from Ultralytics, which is AGPL and so an extra. Only this module imports it."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fewslide.errors import InputError
from fewslide.models.networks import Network

# Ultralytics reads these on import. Offline, it neither probes the network nor reports usage.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
try:
    from ultralytics.models.yolo.detect import DetectionTrainer
    from ultralytics.nn.tasks import DetectionModel, load_checkpoint
    from ultralytics.utils.downloads import attempt_download_asset
except ImportError as error:
    raise InputError(
        "YOLOv8 needs the extra [yolo] (AGPL). In fewslide's folder, run: pip install '.[yolo]'"
    ) from error

__all__ = ["DetectionTrainer", "YoloDetector", "coco_weights"]


class YoloDetector(Network):
    def __init__(self, architecture: str, classes: int) -> None:
        super().__init__()
        self.yolo = DetectionModel(f"{architecture}.yaml", nc=classes, verbose=False)

    @property
    def backbone(self) -> nn.Module:
        return self.yolo.model[9]

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        with torch.autocast(images.device.type, enabled=False):  # bf16 would round the boxes' coordinates.
            rows = self.yolo(images)[0].transpose(1, 2)
        centres, halves, scores = rows[..., :2], rows[..., 2:4] / 2, rows[..., 4:]
        sure = scores.amax(-1)
        return (
            torch.cat([centres - halves, centres + halves], -1),
            sure,
            scores / sure[..., None].clamp(min=1e-30),
        )

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        boxes, sure, shares = self.dense(images)
        table = torch.cat([boxes, sure[..., None], shares.argmax(-1, keepdim=True)], dim=-1)
        return [rows[rows[:, 4] >= confidence] for rows in table]


def coco_weights(architecture: str) -> Any:
    """Ultralytics' model trained on COCO, downloaded once."""
    path = Path(torch.hub.get_dir()) / "checkpoints" / f"{architecture}.pt"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return load_checkpoint(path if path.exists() else attempt_download_asset(path))[0]
    except (OSError, ValueError) as error:
        raise InputError(
            f"The COCO weights of {architecture} could not be downloaded. Save Ultralytics' file as {path}, "
            "or train from random weights: --set network.pretrained=false"
        ) from error
