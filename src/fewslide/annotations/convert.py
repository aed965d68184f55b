"""From polygons to pixels and back. A pixel belongs to the polygon that holds its centre."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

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


def trace(raster: Raster, view: View, side: int = 512) -> dict[int, np.ndarray]:
    """Valid polygons with holes for each value of `raster`, in level-0 pixels.

    Simplifying and validating take quadratic time in a polygon's holes, and one polygon may span the
    slide. So both are done within windows, and only then are the pieces joined.
    """
    whole: dict[int, list[shapely.Geometry]] = defaultdict(list)
    cut: dict[int, list[shapely.Geometry]] = defaultdict(list)

    def in_level0(xy: np.ndarray) -> np.ndarray:
        return np.minimum(np.round(xy * view.scale, 2), view.slide.size)

    for window in cover(view.size, side):
        if not raster.touches(window.level0(view.scale)):
            continue
        pixels = raster.read(view.scale, window)
        traced = features.shapes(
            pixels, pixels != UNLABELLED, transform=Affine.translation(window.x, window.y)
        )
        pieces: dict[tuple[int, bool], list[shapely.Geometry]] = defaultdict(list)
        for outline, value in traced:
            shell, *holes = map(np.array, outline["coordinates"])
            at_border = ((shell == window[:2]) | (shell == (window.right, window.bottom))).any(axis=1)
            pieces[int(value), at_border.any()].append(_simplified(shell, holes, at_border))
        for (value, is_cut), found in pieces.items():
            (cut if is_cut else whole)[value].extend(polygons_of(shapely.transform(found, in_level0)))
    return {
        value: np.array([*whole[value], *_joined(cut[value])], dtype=object)
        for value in sorted(whole.keys() | cut.keys())
    }


def _simplified(shell: np.ndarray, holes: list[np.ndarray], pinned: np.ndarray) -> shapely.Polygon:
    """The `pinned` vertices of the shell stay, so that the pieces of two windows still meet."""
    if not pinned.any():
        return shapely.simplify(shapely.Polygon(shell, holes), TOLERANCE_PX)
    stops = np.unique([0, *np.flatnonzero(pinned), len(shell) - 1])
    arcs = [shapely.linestrings(shell[start : stop + 1]) for start, stop in pairwise(stops)]
    lines = shapely.geometrycollections([*arcs, *map(shapely.linearrings, holes)])
    lines = shapely.get_parts(shapely.simplify(lines, TOLERANCE_PX))
    outline = shapely.remove_repeated_points(shapely.linearrings(shapely.get_coordinates(lines[: len(arcs)])))
    return shapely.Polygon(outline, lines[len(arcs) :])


def _joined(pieces: list[shapely.Geometry]) -> list[shapely.Geometry]:
    """The union of pieces that meet along their shells. Their holes are set aside, then put back."""
    if not pieces:
        return []
    unions = shapely.get_parts(shapely.union_all(shapely.polygons(shapely.get_exterior_ring(pieces))))
    holed = [piece for piece in pieces if piece.interiors]
    holes = [list(union.interiors) for union in unions]
    for union, piece in shapely.STRtree(shapely.point_on_surface(holed)).query(unions, "contains").T:
        holes[union] += holed[piece].interiors
    return [shapely.Polygon(union.exterior, inner) for union, inner in zip(unions, holes, strict=True)]
