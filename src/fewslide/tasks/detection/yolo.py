"""YOLOv8 from Ultralytics, which is AGPL and so an extra. Only this module imports it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.errors import InputError
from fewslide.extras import needing
from fewslide.models.networks import CompilableNetwork
from fewslide.models.weights import carried_file, offline_advice

# Ultralytics reads these on import. Offline, it neither probes the network nor reports usage.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
with needing("yolo", "YOLOv8, which is under the AGPL,"):
    from ultralytics.models.yolo.detect import DetectionTrainer
    from ultralytics.nn.tasks import DetectionModel, load_checkpoint
    from ultralytics.utils.checks import check_amp
    from ultralytics.utils.downloads import attempt_download_asset

__all__ = ["DetectionTrainer", "YoloDetector", "coco_file", "coco_weights", "kept_offline"]
STRIDES = (8, 16, 32)


class YoloDetector(CompilableNetwork):
    """Ultralytics' layers with our own decoding, in fp32 and only for cells that hold a detection."""

    def __init__(self, architecture: str, classes: int) -> None:
        super().__init__()
        self.yolo = DetectionModel(f"{architecture}.yaml", nc=classes, verbose=False)

    @property
    def backbone(self) -> nn.Module:
        return self.yolo.model[9]

    def compute_maps(self, images: Tensor) -> Tensor:
        """Return (B, 4 * bins + C, cells): logits of each edge's distance from the cell, then of classes."""
        self.yolo.model[-1].training = True  # The head alone, which then leaves its outputs undecoded.
        outputs = self.yolo(images)
        return torch.cat([outputs["boxes"], outputs["scores"]], 1).float()

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        maps, cells = self.maps(images).transpose(1, 2), self._cells(images)
        # In logarithms, since ONNX Runtime's sigmoid is too rough near 0 for a ratio of two scores.
        logs = -functional.softplus(-maps[..., -self.yolo.model[-1].nc :])
        best = logs.amax(-1)
        return self._boxes(maps, cells), best.exp(), (logs - best[..., None]).exp()

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        found, cells = [], self._cells(images)
        for maps in self.maps(images):
            logits, classes = maps[-self.yolo.model[-1].nc :].max(0)
            kept = (logits.sigmoid() >= confidence).nonzero()[:, 0]
            boxes = self._boxes(maps[:, kept].T, cells[kept])
            found.append(torch.column_stack([boxes, logits[kept].sigmoid(), classes[kept]]))
        return found

    def _cells(self, images: Tensor) -> Tensor:
        """Return (cells, 3): the x and y of each cell's centre, and its side."""
        levels = []
        for stride in STRIDES:
            ys, xs = (
                torch.arange(stride / 2, side, stride, device=images.device) for side in images.shape[2:]
            )
            centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).flatten(0, 1)
            levels.append(functional.pad(centres, (0, 1), value=stride))
        return torch.cat(levels)

    def _boxes(self, maps: Tensor, cells: Tensor) -> Tensor:
        bins = self.yolo.model[-1].reg_max
        probabilities = maps[..., : 4 * bins].unflatten(-1, (4, bins)).softmax(-1)
        reach = (probabilities * torch.arange(bins, device=maps.device)).sum(-1) * cells[:, 2:]
        return torch.cat([cells[:, :2] - reach[..., :2], cells[:, :2] + reach[..., 2:]], -1)


@contextmanager
def kept_offline() -> Iterator[None]:
    """Keep Ultralytics' trainer from starting trackers, and from downloading a font and a test model.

    Its only switch for trackers would rewrite the user's own settings file, and the downloads have none.
    """
    with (
        patch("ultralytics.utils.callbacks.add_integration_callbacks"),
        patch("ultralytics.data.utils.check_font", create=True),  # Later releases of 8.4 lack it.
        patch("ultralytics.engine.trainer.check_amp", _check_amp_offline),
    ):
        yield


def _check_amp_offline(model: nn.Module) -> bool:
    """Return whether Ultralytics allows mixed precision on the model's device.

    It refuses cards that are known to give NaN losses, such as the GTX 1650. On other cards it would then
    download a test model, so it is told that there is no connection.
    """
    with patch("ultralytics.YOLO", side_effect=ConnectionError):
        return check_amp(model)


def coco_weights(architecture: str) -> Any:
    """Return Ultralytics' model trained on COCO."""
    path = coco_file(architecture)
    try:
        return load_checkpoint(path)[0]
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged. Delete it and download it again.") from error


def coco_file(architecture: str) -> Path:
    """Return the file of those weights, which is downloaded once."""
    name = f"{architecture}.pt"
    path = carried_file(name) or Path(torch.hub.get_dir()) / "checkpoints" / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path if path.exists() else Path(attempt_download_asset(path)).resolve(strict=True)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The COCO weights of {architecture} could not be downloaded. Save Ultralytics' file as {path}, "
            f"or train from random weights with `--set network.pretrained=false`. {offline_advice()}"
        ) from error
