"""What marks and annotations say about each tile."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import shapely

from fewslide.annotations.conventions import REJECTED, Conventions
from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.labels import Labels
from fewslide.annotations.marks import Mark
from fewslide.live.sampling import round_robin, weighted_order
from fewslide.live.settings import LiveSettings
from fewslide.live.tiles import SlideTile, TileGrid
from fewslide.methods.auto.pool import in_turns
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED
from fewslide.study.table import Row
from fewslide.tasks import TASKS

BACKGROUND = 254
"""For detection: the value of what is no object."""
TILES_OF_MARK = 24
"""A larger mark teaches through this many of its tiles."""
ANNOTATED_TILES = 192
"""The most tiles that teach from the annotation files of a cohort."""
STEP = 2
"""Labels are drawn with pixels of this many working pixels."""


class Footprint(NamedTuple):
    area: shapely.Geometry
    tiles: list[SlideTile]


def footprint(mark: Mark, grid: TileGrid) -> Footprint:
    """Return a mark's area, widened if it could fall between the pixels, and the tiles that it teaches."""
    area = mark.area
    if 2 * area.area < STEP * grid.scale * area.length:
        area = area.buffer(STEP * grid.scale)
    if area.is_empty:
        return Footprint(area, [])
    near = grid.part(area.bounds)
    touched = np.sort(shapely.STRtree(shapely.box(*near.boxes.T)).query(area, "intersects"))
    return Footprint(area, [near[index] for index in evenly(touched, TILES_OF_MARK)])


def evenly(values: np.ndarray, most: int) -> np.ndarray:
    """Return at most `most` of the values, evenly spaced."""
    return values[np.linspace(0, len(values) - 1, min(len(values), most)).round().astype(int)]


def in_painting_order(marks: Sequence[Mark], settings: LiveSettings) -> list[tuple[Mark, int]]:
    """Return the marks that teach, each with its value. Regions come first, as all else lies over them."""
    names = Conventions(settings.classes)
    rest = BACKGROUND if settings.has_objects else names.value(settings.fill_class)
    rejected = BACKGROUND if settings.has_objects else None
    regions = [(mark, rest) for mark in marks if names.is_region(mark.name)]
    others = [(mark, rejected if mark.name == REJECTED else names.value(mark.name)) for mark in marks]
    return [(mark, value) for mark, value in regions + others if value is not None]


def annotation_quotas(annotated: Sequence[Row], seed: int) -> Callable[[Row], int]:
    """Return a function that says how many tiles of a slide's annotations teach. Cases take turns."""
    beyond = set(in_turns(annotated, seed)[ANNOTATED_TILES:])
    each = min(max(ANNOTATED_TILES // max(len(annotated), 1), 1), TILES_OF_MARK)
    return lambda row: 0 if row in beyond else each


@dataclass(frozen=True, eq=False)
class Annotations:
    """A slide's own annotations, as classes and BACKGROUND."""

    labels: Labels
    settings: LiveSettings

    def read(self, scale: float, window: Window) -> np.ndarray:
        area = self.labels.area.read(scale, window)
        if not self.settings.has_objects:
            return area
        objects = self._objects.read(scale, window)
        return np.where((objects == UNLABELLED) & (area == 0), np.uint8(BACKGROUND), objects)

    def tiles(self, grid: TileGrid, count: int) -> list[SlideTile]:
        """Draw `count` annotated tiles, for each class in turn, so that rare classes teach too."""
        settings, tiles = self.settings, grid.tiles()
        view, windows = grid.row.slide.at(settings.mpp), [tile.window for tile in tiles]
        amounts = TASKS[settings.task].labels.class_counts(self.labels, view, windows, len(settings.classes))
        rarest_first = sorted(amounts.T, key=np.count_nonzero)
        drawn = round_robin(weighted_order(own, settings.seed, grid.row)[:count] for own in rarest_first)
        return [tiles[index] for index in islice(dict.fromkeys(drawn), count)]

    @cached_property
    def _objects(self) -> ShapeRaster:
        return ShapeRaster(self.labels.boxes.polygons, self.labels.boxes.classes.tolist())


@dataclass(frozen=True)
class TileLabels:
    """All that labels one tile. While it stays equal, the tile's examples stay valid."""

    annotations: Annotations | None
    marks: tuple[tuple[shapely.Geometry, int], ...]

    def read(self, tile: SlideTile) -> np.ndarray:
        """Return the tile's values, at a pixel for each STEP working pixels."""
        window, scale = Window(*(value // STEP for value in tile.window)), tile.scale * STEP
        window = window._replace(width=max(window.width, 1), height=max(window.height, 1))
        values = np.full((window.height, window.width), UNLABELLED, np.uint8)
        if self.annotations:
            values = self.annotations.read(scale, window)
        if self.marks:
            marked = ShapeRaster(*zip(*self.marks, strict=True)).read(scale, window)
            values = np.where(marked == UNLABELLED, values, marked)
        return values


class SlideLabels:
    """One slide's marks and annotations, sorted into tiles."""

    def __init__(self, grid: TileGrid) -> None:
        self.grid = grid
        self.marks: Sequence[Mark] = ()
        self._annotated: dict[SlideTile, Annotations] = {}
        self._footprints: dict[Mark, Footprint] = {}

    def set_annotations(self, annotations: Annotations, tiles: Iterable[SlideTile]) -> None:
        self._annotated = dict.fromkeys(tiles, annotations)

    def by_tile(self, settings: LiveSettings) -> dict[SlideTile, TileLabels]:
        marks, earlier = in_painting_order(self.marks, settings), self._footprints
        placed = [earlier.get(mark) or footprint(mark, self.grid) for mark, _ in marks]
        self._footprints = {mark: own for (mark, _), own in zip(marks, placed, strict=True)}
        tiles = list(dict.fromkeys([*self._annotated, *(tile for own in placed for tile in own.tiles)]))
        # A large mark is painted on every tile that teaches, and not only on its own few.
        frames = shapely.box(*np.reshape([tile.bounds for tile in tiles], (-1, 4)).T)
        pairs = shapely.STRtree([own.area for own in placed]).query(frames, "intersects")
        painted: list[list[tuple[shapely.Geometry, int]]] = [[] for _ in tiles]
        for frame, index in sorted(pairs.T.tolist()):
            painted[frame].append((placed[index].area, marks[index][1]))
        return {
            tile: TileLabels(self._annotated.get(tile), tuple(own))
            for tile, own in zip(tiles, painted, strict=True)
        }
