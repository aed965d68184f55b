"""From a detector's maps to objects and their rows, in NumPy or in PyTorch alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewslide.models.arrays import Array, is_peak, like, namespace, sigmoid, softmax

RUNNERS_UP_BELOW = 0.05
"""Asked for this confidence or less, as for AP, a detector gives a box for each class that it may have."""
LIGHT_SIZE = 32
"""The light detector's usual size of an object, in working pixels."""


class Objects(NamedTuple):
    """The N objects of one image."""

    boxes: Array
    objectness: Array
    probabilities: Array
    """(N, C), of the classes."""
    radii: Array

    def chosen(self, rows: Array) -> Objects:
        return Objects(*(column[rows] for column in self))


class Cells(NamedTuple):
    """What each cell of a (B, h, w) grid predicts, or each of N cells."""

    objectness_logits: Array
    boxes: Array
    """(B, h, w, 4), in the image's pixels."""
    class_logits: Array
    radii: Array
    """(B, h, w, RAYS), or (B, h, w, 0) from a model that draws no outlines."""

    @classmethod
    def decoded(cls, values: Array, centres: Array, usual_size: Array, classes: int) -> Cells:
        """Read the (..., 5 + classes + rays) values of cells that lie at (..., 2) `centres`."""
        xp = namespace(values)
        # Sizes are logarithms, and shifts are shares of the size, so that one head fits objects of any size.
        halves = usual_size / 2 * xp.exp(values[..., 3:5].clip(-4, 5))
        centres = centres + values[..., 1:3] * halves
        boxes = xp.concat([centres - halves, centres + halves], -1)
        return cls(values[..., 0], boxes, values[..., 5 : 5 + classes], 1 + values[..., 5 + classes :])

    def objects(self) -> Objects:
        return Objects(self.boxes, sigmoid(self.objectness_logits), softmax(self.class_logits), self.radii)

    def peaks(self) -> Objects:
        """Return every cell of a grid as an object, with an objectness of 0 where a neighbour's is higher."""
        every = self.objects()
        every = every._replace(objectness=every.objectness * is_peak(self.objectness_logits))
        return Objects(*(grid.flatten(1, 2) for grid in every))

    def objectness_among(self, known: Array) -> Array:
        """Return the logit that a cell holds an object of one of its (B, h, w, C) `known` classes."""
        if known.all():
            return self.objectness_logits
        chance = sigmoid(self.objectness_logits) * (softmax(self.class_logits) * known).sum(-1)
        return chance.logit(1e-6).where(~known.all(-1), self.objectness_logits)


class Maps(NamedTuple):
    """A detector's output, and what it takes to read it."""

    values: Array
    """(B, h, w, 5 + classes + rays)."""
    size: tuple[int, int]
    """The images' width and height."""
    usual_size: Array
    classes: int

    @property
    def stride(self) -> tuple[float, float]:
        """The width and height of a cell."""
        return self.size[0] / self.values.shape[2], self.size[1] / self.values.shape[1]

    def cells(self) -> Cells:
        xp, (height, width) = namespace(self.values), self.values.shape[1:3]
        ys, xs = (xp.arange(side, device=self.values.device) for side in (height, width))
        centres = self._centres(*xp.meshgrid(xs, ys, indexing="xy"))
        return Cells.decoded(self.values, centres, self.usual_size, self.classes)

    def objects_at(self, image: int, chosen: Array) -> tuple[Objects, Array]:
        """Return what the (h, w) `chosen` cells of one image predict, and their (N, 2) centres."""
        ys, xs = namespace(chosen).where(chosen)
        centres = self._centres(xs, ys)
        cells = Cells.decoded(self.values[image, ys, xs], centres, self.usual_size, self.classes)
        return cells.objects(), centres

    def peaks(self, least: float) -> list[Objects]:
        """Return each image's local peaks with an objectness of `least` or more."""
        logits = self.values[..., 0]
        kept = is_peak(logits) & (sigmoid(logits) >= least)
        return [self.objects_at(image, chosen)[0] for image, chosen in enumerate(kept)]

    def _centres(self, xs: Array, ys: Array) -> Array:
        xp = namespace(xs)
        places = xp.asarray(xp.stack([xs, ys], -1), dtype=self.values.dtype)
        return (places + 0.5) * like(places, self.stride)


def least_objectness(confidence: float, class_shifts: Sequence[float]) -> float:
    """Return the objectness that an object needs for any of its classes to reach `confidence`."""
    return float(_shifted(np.array(float(confidence)), -max(class_shifts or [0])))


def box_rows(objects: Objects, confidence: float, class_shifts: Sequence[float] = ()) -> Array:
    """Convert objects to the rows that `Network.infer` gives."""
    xp, scores = namespace(objects.boxes), objects.objectness[:, None] * objects.probabilities
    scores = _shifted(scores, class_shifts) if class_shifts else scores
    wanted = scores >= confidence
    if confidence > RUNNERS_UP_BELOW:
        wanted &= scores.argmax(1)[:, None] == xp.arange(scores.shape[1], device=scores.device)
    index, classes = xp.where(wanted)
    numbers = xp.asarray(classes, dtype=scores.dtype)
    return xp.column_stack([objects.boxes[index], scores[index, classes], numbers, objects.radii[index]])


def _shifted(chances: Array, shifts: Sequence[float] | float) -> Array:
    """Add `shifts` to the logits of `chances`."""
    gain = like(chances, np.exp(shifts))
    return chances * gain / (1 + chances * (gain - 1))
