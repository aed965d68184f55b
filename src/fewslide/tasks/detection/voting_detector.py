"""A detector of large objects: a small head on a frozen encoder, in which every cell of an object votes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.models.conversion import grid_graph
from fewslide.models.encoder_graph import encoder_graph
from fewslide.models.features import PatchFeatures
from fewslide.models.int8 import int8_available
from fewslide.models.networks import in_fp32
from fewslide.tasks.detection.detector import Detector
from fewslide.tasks.detection.objects import Cells, Maps, Objects
from fewslide.tasks.detection.votes import voted_objects

SUBCELLS = 2
"""Each patch of the encoder is split into this many cells along each side."""
WIDTH = 96
DILATIONS = (1, 2, 4)
DROPOUT = 0.3


class VotingHead(nn.Module):
    mean: Tensor
    deviation: Tensor
    usual_size: Tensor
    """The median width of the annotated objects, in working pixels."""

    def __init__(self, features: int, classes: int, rays: int) -> None:
        super().__init__()
        self._classes = classes
        self.register_buffer("mean", torch.zeros(features, 1, 1))
        self.register_buffer("deviation", torch.ones(features, 1, 1))
        self.register_buffer("usual_size", torch.tensor(56.0))
        self.dropout, self.narrow = nn.Dropout2d(DROPOUT), nn.Conv2d(features, WIDTH, 1)
        self.context = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=d, dilation=d) for d in DILATIONS)
        self.out = nn.Conv2d(WIDTH, (5 + classes + rays) * SUBCELLS**2, 1)
        nn.init.normal_(self.out.weight, std=0.01)
        bias = torch.tensor([-3.0] + [0.0] * (4 + classes + rays))
        self.out.bias = nn.Parameter(bias.repeat_interleave(SUBCELLS**2))

    def forward(self, features: Tensor, size: tuple[int, int]) -> Cells:
        """`features` are (B, D, h, w), of images whose width and height are `size`."""
        return self._read(features, size).cells()

    def objects(self, features: Tensor, size: tuple[int, int]) -> Objects:
        """Return the objects of one image, from its (D, h, w) features."""
        return voted_objects(self._read(features[None], size))

    def graphs(self) -> dict[str, Any]:
        """Return the head as two graphs. The first takes each cell alone, so it can follow each tile."""
        return {
            "narrow": grid_graph(self, lambda grid: self._narrowed(grid).permute(0, 2, 3, 1), len(self.mean)),
            "head": grid_graph(self, lambda hidden: (self._maps(hidden), self.usual_size.clone()), WIDTH),
        }

    def _read(self, features: Tensor, size: tuple[int, int]) -> Maps:
        values = self._maps(self._narrowed(features)).permute(0, 2, 3, 1)
        return Maps(values, size, self.usual_size, self._classes)

    def _narrowed(self, features: Tensor) -> Tensor:
        return functional.gelu(self.narrow(self.dropout((features - self.mean) / self.deviation)))

    def _maps(self, hidden: Tensor) -> Tensor:
        for layer in self.context:
            hidden = hidden + functional.gelu(layer(hidden))
        return functional.pixel_shuffle(in_fp32(self.out, hidden), SUBCELLS)


class VotingDetector(Detector):
    def __init__(self, features: PatchFeatures, classes: int, rays: int) -> None:
        super().__init__()
        self.features, self.head = features, VotingHead(features.width, classes, rays)
        self.joined = nn.Identity()  # Grad-CAM reads the features of all tiles here.

    @property
    def backbone(self) -> nn.Module:
        return self.joined

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        features = self._encoded(images, exact=True)  # An exported graph is in fp32.
        return self.head(features, (images.shape[3], images.shape[2])).peaks()[:3]

    def objects(self, images: Tensor, least: float) -> list[Objects]:
        found = (self.head.objects(own, (images.shape[3], images.shape[2])) for own in self._encoded(images))
        return [own.chosen(own.objectness >= least) for own in found]

    def graphs(self) -> dict[str, Any]:
        return {"encoder": encoder_graph(self.features, int8_available()), **self.head.graphs()}

    def _encoded(self, images: Tensor, *, exact: bool = False) -> Tensor:
        return self.joined(torch.stack([self.features(image, exact=exact) for image in images]))
