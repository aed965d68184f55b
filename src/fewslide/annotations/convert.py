"""From polygons to pixels and back. A pixel belongs to the polygon that holds its centre."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import shapely
from rasterio import Affine, features

from fewslide.annotations.shapes import polygons_of
from fewslide.slides.grid import Bounds, Window, cover
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.slides.slide import View

TOLERANCE_PX = 0.75
"""Just above the height of a staircase of pixels, so that outlines lose the steps and nothing more."""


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


def trace(raster: Raster, view: View, side: int = 2048) -> dict[int, np.ndarray]:
    """Valid polygons with holes for each value of `raster`, in level-0 pixels."""
    whole: dict[int, list[shapely.Geometry]] = defaultdict(list)
    cut: dict[int, list[shapely.Geometry]] = defaultdict(list)
    for window in cover(view.size, side):
        if not raster.touches(window.level0(view.scale)):
            continue
        pixels = raster.read(view.scale, window)
        traced = features.shapes(
            pixels, pixels != UNLABELLED, transform=Affine.translation(window.x, window.y)
        )
        for outline, value in traced:
            polygon = shapely.geometry.shape(outline)
            at_border = np.equal(polygon.bounds, window.level0(1)).any()
            (cut if at_border else whole)[int(value)].append(polygon)

    slide = shapely.box(0, 0, *view.slide.size)
    found = {}
    for value in sorted(whole.keys() | cut.keys()):
        joined = shapely.union_all(polygons_of(np.array(cut[value], dtype=object)))
        polygons = polygons_of(np.array([*whole[value], joined], dtype=object))
        polygons = shapely.simplify(polygons, TOLERANCE_PX)
        polygons = polygons_of(shapely.transform(polygons, lambda xy: np.round(xy * view.scale, 2)))
        outside = ~shapely.covers(slide, polygons)
        polygons[outside] = shapely.intersection(polygons[outside], slide)
        found[value] = polygons_of(polygons)
    return found
