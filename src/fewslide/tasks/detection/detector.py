"""What fewslide's own detectors share: objects with class probabilities, and a threshold for each class."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewslide.models.networks import Network

RUNNERS_UP_BELOW = 0.05
"""Asked for this confidence or less, as for AP, a detector gives a box for each class that it may have."""


class Cells(NamedTuple):
    """What each cell of a (B, h, w) grid predicts."""

    objectness_logits: Tensor
    boxes: Tensor
    """(B, h, w, 4), in the image's pixels."""
    class_logits: Tensor
    radii: Tensor
    """(B, h, w, RAYS), or (B, h, w, 0) from a model that draws no outlines."""

    @classmethod
    def decoded(
        cls, maps: Tensor, stride: tuple[float, float], usual_size: Tensor | float, classes: int
    ) -> Cells:
        """Read (B, 5 + classes + rays, h, w) maps, whose cells are `stride` pixels wide and high."""
        maps = maps.permute(0, 2, 3, 1)
        # Sizes are logarithms, and shifts are shares of the size, so that one head fits objects of any size.
        halves = usual_size / 2 * maps[..., 3:5].clamp(-4, 5).exp()
        centres = cell_centres(maps, stride) + maps[..., 1:3] * halves
        boxes = torch.cat([centres - halves, centres + halves], dim=-1)
        return cls(maps[..., 0], boxes, maps[..., 5 : 5 + classes], 1 + maps[..., 5 + classes :])

    def peaks(self) -> Objects:
        """Return every cell as an object, with an objectness of 0 where a neighbour's is higher."""
        logits = self.objectness_logits
        objectness = logits.sigmoid() * (logits == functional.max_pool2d(logits, 3, 1, 1))
        grids = self.boxes, objectness, self.class_logits.softmax(-1), self.radii
        return Objects(*(grid.flatten(1, 2) for grid in grids))

    def objectness_among(self, known: Tensor) -> Tensor:
        """Return the logit that a cell holds an object of one of its (B, h, w, C) `known` classes."""
        if known.all():
            return self.objectness_logits
        chance = self.objectness_logits.sigmoid() * (self.class_logits.softmax(-1) * known).sum(-1)
        return torch.where(known.all(-1), self.objectness_logits, chance.logit(1e-6))


class Objects(NamedTuple):
    """The N objects of one image."""

    boxes: Tensor
    objectness: Tensor
    probabilities: Tensor
    """(N, C), of the classes."""
    radii: Tensor


class Detector(Network):
    class_shifts: Sequence[float] = ()
    """What is added to the logit of each class's confidence. See `ModelConfig.class_shifts`."""

    def objects(self, images: Tensor, least: float) -> list[Objects]:
        """Return each image's objects with an objectness of `least` or more."""
        raise NotImplementedError

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        least = float(shifted(torch.tensor(confidence, dtype=torch.float64), -max(self.class_shifts or [0])))
        return [box_rows(found, confidence, self.class_shifts) for found in self.objects(images, least)]


def cell_centres(grid: Tensor, stride: tuple[float, float]) -> Tensor:
    """Return the (h, w, 2) x and y of the cells of a (B, h, w, ...) grid."""
    ys, xs = (torch.arange(side, device=grid.device) + 0.5 for side in grid.shape[1:3])
    return torch.stack(torch.meshgrid(xs * stride[0], ys * stride[1], indexing="xy"), dim=-1)


def shifted(chances: Tensor, shifts: Sequence[float] | float) -> Tensor:
    """Add `shifts` to the logits of `chances`."""
    gain = chances.new_tensor(shifts).exp()
    return chances * gain / (1 + chances * (gain - 1))


def box_rows(objects: Objects, confidence: float, class_shifts: Sequence[float] = ()) -> Tensor:
    """Convert objects to the rows that `Network.infer` gives."""
    scores = objects.objectness[:, None] * objects.probabilities
    scores = shifted(scores, class_shifts) if class_shifts else scores
    wanted = scores >= confidence
    if confidence > RUNNERS_UP_BELOW:
        wanted &= functional.one_hot(scores.argmax(1), scores.shape[1]).bool()
    index, classes = wanted.nonzero().T
    return torch.column_stack([objects.boxes[index], scores[index, classes], classes, objects.radii[index]])
