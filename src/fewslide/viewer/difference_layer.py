"""Where two models disagree, as a layer."""

from dataclasses import dataclass, replace

import numpy as np
from cachetools import LRUCache

from fewslide.annotations.conventions import normalise_name
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.viewer.layers import KEPT_SLIDES, Layer, LayerState
from fewslide.viewer.outlines import Outlines
from fewslide.viewer.tiles import DIFFERENCE, Content


class DifferenceLayer:
    """Pixels to which two layers give different classes, or objects that only one has in that class."""

    title = "Where they differ"

    def __init__(self, first: Layer, second: Layer) -> None:
        self._layers = first, second
        self._contents = LRUCache[tuple[str, int], Content](KEPT_SLIDES)

    def state(self, slide: str, view: Bounds | None = None) -> LayerState:
        first, second = (layer.state(slide, view) for layer in self._layers)
        busy, version = first.busy or second.busy, first.version + second.version
        if not first.content or not second.content:
            return LayerState(busy=busy, note=None if busy else "One of the two has nothing on this slide.")
        if bool(first.content.areas) != bool(second.content.areas):
            return LayerState(note="One finds areas and the other objects, so they cannot be compared.")
        if busy and not first.content.areas:  # What one has not reached yet would count as missed.
            return LayerState(busy=busy)
        if not (content := self._contents.get((slide, version))):
            content = self._contents[slide, version] = _difference(first.content, second.content)
        return LayerState(content, version, busy)


def _difference(first: Content, second: Content) -> Content:
    known = {normalise_name(name): index for index, name in enumerate(first.classes)}
    as_first = np.array([known.get(normalise_name(name), UNLABELLED - 1) for name in second.classes])
    if first.areas and second.areas:
        return Content([DIFFERENCE], _Unequal(first.areas, second.areas, as_first))
    assert first.outlines is not None and second.outlines is not None
    ours, theirs = first.outlines, replace(second.outlines, classes=as_first[second.outlines.classes])
    lone = Outlines.joined([_unmatched(ours, theirs), _unmatched(theirs, ours)])
    return Content([DIFFERENCE], None, replace(lone, classes=np.zeros(len(lone), int)).indexed())


def _unmatched(outlines: Outlines, others: Outlines) -> Outlines:
    """Return the objects that have none of their class among the others, within half their own size."""
    from scipy.spatial import KDTree

    distances = np.full(len(outlines), np.inf)
    for index in np.intersect1d(outlines.classes, others.classes):
        own = outlines.classes == index
        distances[own] = KDTree(others.centres[others.classes == index]).query(outlines.centres[own])[0]
    return outlines.subset(np.flatnonzero(distances > outlines.sides / 2))


@dataclass(frozen=True)
class _Unequal:
    first: Raster
    second: Raster
    as_first: np.ndarray

    def read(self, scale: float, window: Window) -> np.ndarray:
        first, second = self.first.read(scale, window), self.second.read(scale, window)
        differs = (first != self.as_first.take(second, mode="clip")) & (
            np.maximum(first, second) != UNLABELLED
        )
        return np.where(differs, np.uint8(0), np.uint8(UNLABELLED))

    def touches(self, bounds: Bounds) -> bool:
        return self.first.touches(bounds)
