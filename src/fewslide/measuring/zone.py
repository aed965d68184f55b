"""Where to measure: in a drawn region or a class, or in a margin along its border."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import shapely

from fewslide.annotations.conventions import Conventions, normalise_name
from fewslide.annotations.outlines import read_outlines
from fewslide.annotations.shapes import polygons_of
from fewslide.errors import InputError
from fewslide.measuring.layers import Layer
from fewslide.measuring.names import REGIONS, Named
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Area, Raster
from fewslide.study.table import Row

UNCLASSIFIED = "unclassified"
MAX_MARGIN_PIXELS = 40e6
"""Distances to a class's border are found on a grid of at most this size."""
PIXELS_ACROSS_MARGIN = 50


class Regions:
    """The outlines of the table's `regions` column."""

    def __init__(self, rows: Sequence[Row], conventions: Conventions) -> None:
        self._outlines: dict[Row, dict[str, shapely.Geometry]] = {}
        self.faults: dict[Row, str] = {}
        for row in rows:
            try:
                drawn = read_outlines(row.regions, row.slide, conventions) if row.regions else {}
                self._outlines[row] = {name or UNCLASSIFIED: area for name, area in drawn.items()}
            except InputError as error:
                self.faults[row] = f"{row.regions}: {error}"

    @property
    def names(self) -> list[Named]:
        spellings = {normalise_name(name): name for drawn in self._outlines.values() for name in drawn}
        return [Named(name, REGIONS) for name in spellings.values()]

    def find(self, row: Row, name: str) -> tuple[shapely.Geometry, shapely.Geometry]:
        """Return a slide's region of that name, and the areas that its file says to ignore."""
        if row in self.faults:
            raise InputError(self.faults[row])
        drawn = dict(self._outlines[row])
        own = next((each for each in drawn if normalise_name(each) == normalise_name(name)), None)
        if own is None:
            there = f"{row.regions.name} has only {', '.join(drawn)}" if row.regions else "its cell is empty"
            raise InputError(f"it has no {name} under regions: {there}. Draw one, or remove the row.")
        region = drawn.pop(own)
        ignored = [area for each, area in drawn.items() if Conventions().value(each) == UNLABELLED]
        return region, shapely.union_all(ignored)


@dataclass(frozen=True)
class Within:
    target: Named
    regions: Regions
    inner_um: float = 0
    outer_um: float = 0
    """With either margin, only the band along the border is measured."""

    def __str__(self) -> str:
        sides = {"inside": self.inner_um, "outside": self.outer_um}
        reach = " and ".join(f"{um:g} µm {side}" for side, um in sides.items() if um)
        return f"{reach} the border of {self.target.name}" if reach else self.target.name

    def zone(self, row: Row, layers: Sequence[Layer]) -> Outline | ClassZone:
        inner, outer = self.inner_um / row.slide.mpp, self.outer_um / row.slide.mpp
        if self.target.source is not None:
            return ClassZone(layers[self.target.source], self.target.value, row.slide.size, inner, outer)
        region, ignored = self.regions.find(row, self.target.name)
        if inner or outer:
            border = region.boundary - shapely.box(0, 0, *row.slide.size).boundary
            region = (border.buffer(inner) & region) | (border.buffer(outer) - region)
        return Outline(shapely.multipolygons(polygons_of(region - ignored)) or shapely.MultiPolygon())


class Outline:
    """A drawn area, as a raster. Filling its rows here takes a tenth of the time of a `ShapeRaster`."""

    def __init__(self, area: shapely.Geometry) -> None:
        shapely.prepare(area)
        self.area = area
        xy, rings = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(area)), return_index=True)
        self._edges = np.stack([xy[:-1], xy[1:]])[:, rings[:-1] == rings[1:]]

    def read(self, scale: float, window: Window) -> np.ndarray:
        """Find where the edges cross each row of pixel centres. The runs between are out and in by turns."""
        start, end = self._edges / scale - window[:2] - 0.5
        first, last = np.ceil(np.sort([start[:, 1], end[:, 1]], axis=0)).clip(0, window.height).astype(int)
        edges = np.repeat(np.arange(len(first)), last - first)
        rows = last[edges] - (np.cumsum(last - first)[edges] - np.arange(len(edges)))
        (x, y), (across, down) = start[edges].T, (end - start)[edges].T
        columns = np.ceil(x + (rows - y) * across / down).clip(0, window.width).astype(int)
        crossings = np.sort(rows * window.width + columns)
        runs = np.diff(crossings, prepend=0, append=window.width * window.height)
        values = np.resize(np.array([UNLABELLED, 0], np.uint8), len(runs))
        return np.repeat(values, runs).reshape(window.height, window.width)

    def touches(self, bounds: Bounds) -> bool:
        return bool(self.area.intersects(shapely.box(*bounds)))


@dataclass(frozen=True)
class ClassZone:
    """A class of a layer, or a margin in level-0 pixels along its border with other tissue.

    Glass, such as a lumen or the specimen's edge, makes no border.
    """

    layer: Layer
    value: int
    size: tuple[int, int]
    inner: float
    outer: float

    @cached_property
    def _near_border(self) -> tuple[Raster | None, Raster | None]:
        """What is near enough to other tissue for the inner margin, and to the class for the outer."""
        scale, narrowest = self.layer.scale, min(filter(None, (self.inner, self.outer)))
        while (
            2 * scale * PIXELS_ACROSS_MARGIN <= narrowest
            or math.prod(self.size) / scale**2 > MAX_MARGIN_PIXELS
        ):
            scale *= 2
        whole = Window(0, 0, *(max(round(side / scale), 1) for side in self.size))
        inside, others = self._sides(scale, whole)

        def near(pixels: np.ndarray, reach: float) -> Area | None:
            if not (reach and pixels.any()):
                return None
            distances = cv2.distanceTransform((~pixels).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
            return Area(distances <= reach / scale + 0.5, scale)  # The border runs between two pixels.

        return near(others, self.inner), near(inside, self.outer)

    def _sides(self, scale: float, window: Window) -> tuple[np.ndarray, np.ndarray]:
        values = self.layer.tissue.read(scale, window)
        known = values != UNLABELLED
        if self.layer.limit:
            known &= self.layer.limit.read(scale, window) != UNLABELLED
        inside = values == self.value
        return known & inside, known & ~inside

    def read(self, scale: float, window: Window) -> np.ndarray:
        sides = self._sides(scale, window)
        chosen = sides[0]
        if self.inner or self.outer:
            chosen = np.zeros_like(chosen)
            for side, near in zip(sides, self._near_border, strict=True):
                if near:
                    chosen |= side & (near.read(scale, window) != UNLABELLED)
        return chosen.view(np.uint8) - np.uint8(1)  # 1 becomes 0, and 0 wraps round to UNLABELLED.

    def touches(self, bounds: Bounds) -> bool:
        return self.layer.tissue.touches(bounds)


def holds(area: Raster, scale: float, xy: np.ndarray, side: int = 512) -> np.ndarray:
    """Return whether each level-0 point is in the area, whose pixels are read only round the points."""
    if isinstance(area, Outline):
        return shapely.intersects_xy(area.area, xy)
    pixels, inside = np.maximum(xy / scale, 0).astype(int), np.zeros(len(xy), bool)
    tiles = pixels[:, 1] // side << 32 | pixels[:, 0] // side
    order = np.argsort(tiles, kind="stable")
    for group in filter(len, np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1)):
        corner = pixels[group].min(axis=0)
        x, y = (pixels[group] - corner).T
        window = Window(int(corner[0]), int(corner[1]), int(x.max()) + 1, int(y.max()) + 1)
        inside[group] = area.read(scale, window)[y, x] != UNLABELLED
    return inside
