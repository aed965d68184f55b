"""Areas in which all objects of some classes are marked, and nothing is said of the other classes."""

from collections.abc import Mapping, Sequence

import numpy as np
import shapely

from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.shapes import polygons_of
from fewslide.errors import InputError
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Raster

MAX_KINDS = 7
"""Each set of classes takes one bit of a pixel, and 255 stays free to mean unlabelled."""
ClassRegions = Mapping[frozenset[int], Sequence[shapely.Geometry]]


class WithClassRegions:
    """An area whose unlabelled pixels get a bit for each kind of class region that holds them."""

    def __init__(self, complete: Raster, regions: ClassRegions) -> None:
        if len(regions) > MAX_KINDS:
            raise InputError(
                f"its regions name {len(regions)} different sets of classes, above the limit of {MAX_KINDS}."
            )
        self.complete, self.regions = complete, regions
        polygons = (polygons_of(np.array(areas)) for areas in regions.values())
        self._rasters = [ShapeRaster(own, [0] * len(own)) for own in polygons]

    def read(self, scale: float, window: Window) -> np.ndarray:
        pixels = self.complete.read(scale, window)
        bits = np.zeros_like(pixels)
        for bit, raster in enumerate(self._rasters):
            bits[raster.read(scale, window) == 0] |= 1 << bit
        return np.where((pixels == UNLABELLED) & (bits > 0), bits, pixels)

    def touches(self, bounds: Bounds) -> bool:
        return any(raster.touches(bounds) for raster in (self.complete, *self._rasters))

    def complete_classes(self, classes: int) -> np.ndarray:
        """Return (256, C): the classes that are all marked where a pixel has each value."""
        table = np.zeros((256, classes), bool)
        for bit, kind in enumerate(self.regions):
            table[np.flatnonzero(np.arange(UNLABELLED) & 1 << bit)[:, None], sorted(kind)] = True
        table[0] = True
        return table
