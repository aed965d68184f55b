"""A detector of small objects: a fine-tuned encoder under a feature pyramid."""

import torch
from torch import Tensor, nn

from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.networks import Light
from fewslide.tasks.detection.detector import Cells, Detector, Objects


class LightDetector(Light, Detector):
    """An anchor-free detector. The cell of 4 px at an object's centre predicts it."""

    STRIDE = 4
    USUAL_SIZE = 32

    def __init__(self, spec: EncoderSpec, classes: int, max_stride: int, rays: int = 0) -> None:
        super().__init__(spec, 5 + classes + rays, self.STRIDE, max_stride)
        self._classes = classes
        nn.init.normal_(self.head.out.weight, std=0.01)
        self.head.out.bias = nn.Parameter(torch.tensor([-3.0] + [0.0] * (4 + classes + rays)))

    def forward(self, images: Tensor) -> Cells:
        return Cells.decoded(self.maps(images), (self.STRIDE, self.STRIDE), self.USUAL_SIZE, self._classes)

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        return self(images).peaks()[:3]

    def objects(self, images: Tensor, least: float) -> list[Objects]:
        peaks = self(images).peaks()
        return [
            Objects(*(column[n][kept] for column in peaks))
            for n, kept in enumerate(peaks.objectness >= least)
        ]
