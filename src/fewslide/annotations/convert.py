"""Rasterising polygons. A pixel belongs to the polygon that holds its centre."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio import Affine, features

from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Raster


class ShapeRaster:
    """Polygons painted on demand, in the order given, over another raster or over nothing."""

    def __init__(
        self,
        polygons: Sequence[shapely.Geometry] | np.ndarray,
        values: Sequence[int],
        beneath: Raster | None = None,
    ) -> None:
        self._tree = shapely.STRtree(polygons)
        self._values, self._beneath = list(values), beneath

    def read(self, scale: float, window: Window) -> np.ndarray:
        pixels = np.full((window.height, window.width), UNLABELLED, np.uint8)
        if self._beneath:
            pixels[:] = self._beneath.read(scale, window)
        left, top, right, bottom = window.level0(scale)
        near = np.sort(self._tree.query(shapely.box(left, top, right, bottom)))
        clipped = shapely.clip_by_rect(self._tree.geometries[near], left, top, right, bottom)
        painted = [(part, self._values[i]) for part, i in zip(clipped, near, strict=True) if part.area > 0]
        if painted:
            in_window = Affine(scale, 0, left, 0, scale, top)
            features.rasterize(painted, out=pixels, transform=in_window)
        return pixels

    def touches(self, bounds: Bounds) -> bool:
        near = self._tree.query(shapely.box(*bounds), predicate="intersects")
        return bool(len(near) or (self._beneath and self._beneath.touches(bounds)))


@dataclass(frozen=True)
class Overlay:
    """A raster whose unlabelled pixels take `value` within an area."""

    top: Raster
    area: Raster
    value: int

    def read(self, scale: float, window: Window) -> np.ndarray:
        pixels = self.top.read(scale, window)
        filled = (pixels == UNLABELLED) & (self.area.read(scale, window) != UNLABELLED)
        return np.where(filled, np.uint8(self.value), pixels)

    def touches(self, bounds: Bounds) -> bool:
        return self.top.touches(bounds) or self.area.touches(bounds)
