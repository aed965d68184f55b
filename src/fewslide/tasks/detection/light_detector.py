"""A detector of small objects: a fine-tuned encoder under a feature pyramid."""

from typing import Any

import torch
from torch import Tensor, nn

from fewslide.models.conversion import window_graph
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.networks import Light
from fewslide.tasks.detection.detector import Detector
from fewslide.tasks.detection.objects import LIGHT_SIZE, Cells, Maps, Objects


class LightDetector(Light, Detector):
    """An anchor-free detector. The cell of 4 px at an object's centre predicts it."""

    STRIDE = 4

    def __init__(self, spec: EncoderSpec, classes: int, max_stride: int, rays: int = 0) -> None:
        super().__init__(spec, 5 + classes + rays, self.STRIDE, max_stride)
        self._classes = classes
        nn.init.normal_(self.head.out.weight, std=0.01)
        self.head.out.bias = nn.Parameter(torch.tensor([-3.0] + [0.0] * (4 + classes + rays)))

    def forward(self, images: Tensor) -> Cells:
        return self._read(images).cells()

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        return self(images).peaks()[:3]

    def objects(self, images: Tensor, least: float) -> list[Objects]:
        return self._read(images).peaks(least)

    def graphs(self) -> dict[str, Any]:
        return {"maps": window_graph(self, self.compute_maps)}

    def _read(self, images: Tensor) -> Maps:
        size = images.shape[3], images.shape[2]
        return Maps(self.maps(images).permute(0, 2, 3, 1), size, LIGHT_SIZE, self._classes)
