"""Tracing a raster into polygons, whose outlines run between the pixels."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import cv2
import numpy as np
import shapely
from rasterio import features

from fewslide.annotations.shapes import polygons_of
from fewslide.slides.grid import Window, cover
from fewslide.slides.rasters import UNLABELLED, Raster, value_counts
from fewslide.slides.slide import View
from fewslide.threads import prefetch

TOLERANCE_PX = 0.9
"""How far simplifying may move an outline: enough to lose the staircase of pixels, and no more."""
FEW_CORNERS = 12
"""An outline with no more than this is kept as it is, since simplifying would take much of its area."""


def trace(
    raster: Raster, view: View, side: int = 1024, workers: int = 0, speck: int = 0
) -> dict[int, np.ndarray]:
    """Valid polygons with holes for each value of `raster`, in level-0 pixels.

    A patch of fewer than `speck` pixels takes the value of its largest neighbour.

    Validating takes quadratic time in a polygon's holes, and one polygon may span the slide. So that is
    done within windows, and only then are the pieces joined.
    """
    whole: dict[int, list[shapely.Geometry]] = defaultdict(list)
    cut: dict[int, list[shapely.Geometry]] = defaultdict(list)
    windows = [window for window in cover(view.size, side) if raster.touches(window.level0(view.scale))]
    for found in prefetch(partial(_pieces, raster, view, speck), windows, workers):
        for (value, is_cut), pieces in found.items():
            (cut if is_cut else whole)[value].extend(pieces)
    values = sorted(whole.keys() | cut.keys())
    joined = prefetch(_joined, [cut[value] for value in values], workers)
    return {v: np.array([*whole[v], *large], dtype=object) for v, large in zip(values, joined, strict=True)}


def _pieces(raster: Raster, view: View, speck: int, window: Window) -> dict[tuple[int, bool], np.ndarray]:
    """Trace one window. The polygons are keyed by their value, and whether they reach its border."""
    around = Window(window.x - speck, window.y - speck, window.width + 2 * speck, window.height + 2 * speck)
    pixels, pieces = raster.read(view.scale, around), dict[tuple[int, bool], np.ndarray]()
    if speck and (pixels != UNLABELLED).any():
        pixels = features.sieve(pixels, speck, mask=pixels != UNLABELLED)
    pixels = np.ascontiguousarray(pixels[window.slices_in(around)])

    def in_level0(xy: np.ndarray) -> np.ndarray:
        return np.minimum(np.round((xy + window[:2]) * view.scale, 2), view.slide.size)

    border = in_level0(np.array([(0, 0), window[2:]])).ravel()
    for value in np.flatnonzero(value_counts(pixels)[:UNLABELLED]).tolist():
        outlined = []
        for shell, *holes in _outlines(pixels == value):
            pinned = ((shell == 0) | (shell == window[2:])).any(axis=1)
            inner = [_simplified(hole, None) for hole in holes]
            outlined.append(shapely.polygons(_simplified(shell, pinned), inner or None))
        polygons = polygons_of(shapely.transform(outlined, in_level0))
        is_cut = (shapely.bounds(polygons) == border).any(axis=1)
        pieces |= {(value, True): polygons[is_cut], (value, False): polygons[~is_cut]}
    return pieces


def _outlines(inside: np.ndarray) -> Iterator[list[np.ndarray]]:
    """The (N, 2) corners of each shell, and of its holes.

    OpenCV's outlines run through the centres of pixels. At twice the size, each of those is next to a corner.
    """
    doubled = (inside * np.uint16(0x0101)).view(np.uint8).repeat(2, axis=0)  # Faster than resizing.
    contours, links = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    families: dict[int, list[np.ndarray]] = {}
    for index, (contour, parent) in enumerate(zip(contours, links[0, :, 3].tolist(), strict=True)):
        corners = (contour[:, 0] + 1) >> 1
        corners = corners[(corners != np.concatenate([corners[-1:], corners[:-1]])).any(axis=1)]
        families.setdefault(index if parent < 0 else parent, []).append(corners)
    return iter(families.values())


def _simplified(corners: np.ndarray, pinned: np.ndarray | None) -> shapely.LinearRing:
    """Simplify a ring, but keep the `pinned` corners, so that the pieces of two windows still meet."""
    if len(corners) <= FEW_CORNERS:
        return shapely.linearrings(corners)
    if pinned is None or not pinned.any():
        kept = cv2.approxPolyDP(corners, TOLERANCE_PX, closed=True)[:, 0]
    else:
        stops = np.flatnonzero(pinned)
        twice = np.concatenate([corners, corners])
        arcs = (twice[start : stop + 1] for start, stop in pairwise([*stops, stops[0] + len(corners)]))
        kept = np.concatenate([cv2.approxPolyDP(arc, TOLERANCE_PX, closed=False)[:-1, 0] for arc in arcs])
    return shapely.linearrings(kept if len(kept) > 3 else corners)


def _joined(pieces: list[shapely.Geometry]) -> list[shapely.Geometry]:
    """The union of pieces that meet along their shells. Their holes are set aside, then put back."""
    if not pieces:
        return []
    shells = shapely.geometrycollections(shapely.polygons(shapely.get_exterior_ring(pieces)))
    unions = shapely.get_parts(shapely.buffer(shells, 0))  # Five times as fast as `union_all`.
    holed = [piece for piece in pieces if piece.interiors]
    holes = [list(union.interiors) for union in unions]
    for union, piece in shapely.STRtree(shapely.point_on_surface(holed)).query(unions, "contains").T:
        holes[union] += holed[piece].interiors
    return [shapely.Polygon(union.exterior, inner) for union, inner in zip(unions, holes, strict=True)]
