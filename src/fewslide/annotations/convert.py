"""From polygons to pixels. A pixel belongs to the polygon that holds its centre."""

from collections.abc import Sequence

import numpy as np
import shapely
from rasterio import Affine, features

from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED


class ShapeRaster:
    """Polygons painted on demand, in the order given."""

    def __init__(self, polygons: Sequence[shapely.Geometry] | np.ndarray, values: Sequence[int]) -> None:
        self._tree = shapely.STRtree(polygons)
        self._values = list(values)

    def read(self, scale: float, window: Window) -> np.ndarray:
        pixels = np.full((window.height, window.width), UNLABELLED, np.uint8)
        left, top, right, bottom = window.level0(scale)
        near = np.sort(self._tree.query(shapely.box(left, top, right, bottom)))
        clipped = shapely.clip_by_rect(self._tree.geometries[near], left, top, right, bottom)
        painted = [(part, self._values[i]) for part, i in zip(clipped, near, strict=True) if part.area > 0]
        if painted:
            in_window = Affine(scale, 0, left, 0, scale, top)
            features.rasterize(painted, out=pixels, transform=in_window)
        return pixels

    def touches(self, bounds: Bounds) -> bool:
        return bool(len(self._tree.query(shapely.box(*bounds), predicate="intersects")))
