"""The live model: a head on cached frozen features, which is solved again after each mark."""

import logging
import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.annotations.marks import Mark
from fewslide.errors import InputError, explaining_lack_of_memory
from fewslide.live.background import Background, Job, Priority
from fewslide.live.choice import best_cell
from fewslide.live.examples import Examples
from fewslide.live.features import TileFeatures
from fewslide.live.glass import Glass
from fewslide.live.head import Head
from fewslide.live.labels import BACKGROUND, Annotations, SlideLabels, annotation_quotas
from fewslide.live.painting import paint
from fewslide.live.reasons import explain
from fewslide.live.sample import EncodedSample, SampleBuilder
from fewslide.live.sampling import MAX_TILES, draw_tiles, most_tiles
from fewslide.live.settings import LiveSettings
from fewslide.live.tiles import SlideTile, TileGrid
from fewslide.slides.grid import Bounds
from fewslide.slides.rasters import UNLABELLED
from fewslide.study.table import Row

__all__ = ["LiveModel", "LiveSettings", "LiveState", "Place"]

MAX_VIEW_TILES = 150


@dataclass(frozen=True)
class LiveState:
    version: int
    """It rises whenever predictions change."""
    can_predict: bool
    pending_in_view: int
    view_too_large: bool
    encoded: int
    total: int
    """Tiles of the sample of the cohort's tissue: those that are done, and all."""
    error: str | None


@dataclass(frozen=True)
class Place:
    """A point to mark, and the tile round it, in level-0 pixels."""

    row: Row
    x: float
    y: float
    bounds: Bounds
    reason: str


class LiveModel:
    """Learns from the marks on a cohort's training rows. Its methods may be called from any thread."""

    def __init__(self, rows: Sequence[Row], settings: LiveSettings, cache_folder: Path) -> None:
        self._rows, self._settings = [row for row in rows if row.split != "test"], settings
        self._features = TileFeatures(settings, cache_folder)
        self._glass = Glass(settings)
        self._grid: Callable[[Row], TileGrid] = cache(partial(TileGrid.of, mpp=settings.mpp))
        self._quotas = annotation_quotas([row for row in self._rows if row.annotations], settings.seed)
        self._builder, self._total = SampleBuilder(settings), most_tiles(self._rows, settings.mpp)
        self._background = Background(self._features.device, self._encode_sample())
        self._lock = threading.RLock()
        self._labels: dict[Row, SlideLabels] = {}
        self._examples = Examples()
        self._solved: tuple[object, Head] | None = None
        self._view: list[Hashable] = []
        self._view_too_large, self._changes = False, 0
        self._errors: dict[Row | None, str] = {}

    def start(self) -> None:
        self._background.start()

    def pause(self, paused: bool) -> None:
        """Stop encoding the sample of the cohort, or go on. Views and marks are still encoded."""
        self._background.pause(paused)

    def rest(self, seconds: float) -> None:
        """Pause the sample this long, which leaves the cores to a repaint."""
        self._background.rest(seconds)

    def close(self) -> None:
        self._background.close()

    def wait(self, *, whole_sample: bool = False) -> None:
        """Start if need be, and block until the view, the marks and the annotations are encoded."""
        self._background.wait(whole_sample)

    def set_classes(self, classes: Sequence[str]) -> None:
        """Set the classes. Annotations hold indices, so set them again if a class has moved."""
        with self._lock:
            self._settings = replace(self._settings, classes=tuple(classes))
            for row in self._labels:
                self._relabel(row, Priority.MARKS)

    def set_marks(self, row: Row, marks: Sequence[Mark]) -> None:
        """Replace all marks of a slide. Those on tiles that have been in view count at once."""
        if row.split != "test" and (marks or row in self._labels):
            with self._reporting(row), self._lock:
                self._labels_of(row).marks = tuple(marks)
                self._relabel(row, Priority.MARKS)

    def set_annotations(self, row: Row, labels: Labels) -> None:
        """Learn from a bounded sample of a slide's own annotations."""
        if row.split != "test" and (count := self._quotas(row)):
            job = partial(self._sample_annotations, row, Annotations(labels, self._settings), count)
            self._background.add(Priority.ANNOTATIONS, {row: job})

    def look_at(self, row: Row, bounds: Bounds) -> None:
        """Have the tiles of this view encoded first, from its centre outwards."""
        tiles, too_large, centre = [], False, np.add(bounds[:2], bounds[2:]) / 2
        with self._reporting(row):
            part = self._grid(row).part(bounds)
            if not (too_large := len(part) > MAX_VIEW_TILES):
                tiles = part.tiles()
        tiles.sort(key=lambda tile: math.dist(np.reshape(tile.bounds, (2, 2)).mean(0), centre))
        missing = [t for t in tiles if self._features.in_memory(t) is None and not self._glass.covers(t)]
        jobs: dict[Hashable, Job] = {tile: partial(self._encode_in_view, tile) for tile in missing}
        if self._glass.is_due(row):
            jobs = {("glass", row): partial(self._find_glass, row)} | jobs
        with self._lock:
            self._view, self._view_too_large = list(jobs), too_large
            self._background.add(Priority.VIEW, jobs, replace=True)

    def state(self) -> LiveState:
        with self._lock:
            head = self._head()
            return LiveState(
                version=self._changes + self._examples.version + self._builder.fits,
                can_predict=bool(head and head.can_predict),
                pending_in_view=self._background.count_pending(self._view),
                view_too_large=self._view_too_large,
                encoded=len(self._builder),
                total=max(self._total, len(self._builder)),
                error=next(reversed(self._errors.values()), None),
            )

    def predict(self, row: Row, bounds: Bounds, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the classes and their probabilities for a picture of (width, height) pixels.

        It encodes nothing. The class is 255 on glass, on tiles not cached, and for detection's background.
        """
        head, grids = self._head(), {}
        if head and head.can_predict:
            with self._reporting(row):
                part = self._grid(row).part(bounds)
                grids = self._features.cached_in(part, MAX_VIEW_TILES)
        if head and grids:
            probabilities = {tile: head.of_tile(grid).numpy() for tile, grid in grids.items()}
            values = np.where(head.values == BACKGROUND, UNLABELLED, head.values).astype(np.uint8)
            classes, confidence = paint(probabilities, values, part, bounds, size)
            self._glass.clear(row, bounds, classes, confidence)
            return classes, confidence
        return np.full(size[::-1], UNLABELLED, np.uint8), np.zeros(size[::-1], np.float32)

    def next_place(self, skip: Iterable[Place] = ()) -> Place | None:
        """Return where a mark would help most, or None if no tile is encoded yet or all are skipped."""
        skipped = {(place.row, tuple(place.bounds)) for place in skip}
        with self._lock:
            sample, classes = self._builder.sample, self._settings.classes
            if not sample:
                return None
            head, marked = self._head_for(sample), self._examples.by_tile()
        is_free = np.array([(tile.row, tile.bounds) not in skipped for tile, _ in sample.tiles])
        is_unmarked = is_free & [tile not in marked for tile, _ in sample.tiles]
        if not is_free.any():
            return None
        cell = best_cell(sample, head, is_unmarked if is_unmarked.any() else is_free)
        tile = sample.tiles[sample.owners[cell]].tile
        is_new_case = all(other.row.case != tile.row.case for other in marked)
        reason = explain(sample.descriptors[cell], head, classes, is_new_case)
        return Place(tile.row, *sample.level0_xy(cell), tile.bounds, reason)

    def _head(self) -> Head | None:
        sample = self._builder.sample
        return self._head_for(sample) if sample else None

    def _head_for(self, sample: EncodedSample) -> Head:
        with self._lock:
            inputs = sample.projection, self._examples.version
            if not self._solved or self._solved[0] != inputs:
                examples = self._examples.by_tile().values()
                self._solved = inputs, Head.solve(examples, sample, self._settings.has_objects)
            return self._solved[1]

    def _labels_of(self, row: Row) -> SlideLabels:
        return self._labels.setdefault(row, SlideLabels(self._grid(row)))

    def _relabel(self, row: Row, priority: Priority) -> None:
        for tile in self._examples.relabel(row, self._labels[row].by_tile(self._settings)):
            if (grid := self._features.in_memory(tile)) is not None:
                self._examples.learn(tile, grid)
            else:
                self._background.add(priority, {tile: partial(self._encode_labelled, tile)})

    def _sample_annotations(self, row: Row, annotations: Annotations, count: int) -> None:
        with self._reporting(row):
            tiles = annotations.tiles(self._grid(row), count)
            with self._lock:
                self._labels_of(row).set_annotations(annotations, tiles)
                self._relabel(row, Priority.ANNOTATIONS)

    def _find_glass(self, row: Row) -> None:
        with self._reporting(row):
            self._glass.find(row)
            with self._lock:
                self._changes += 1

    def _encode_in_view(self, tile: SlideTile) -> None:
        if self._glass.covers(tile):
            return
        with self._reporting(tile.row):
            grid = self._features.compute(tile, keep=True)
            with self._lock:
                self._examples.learn(tile, grid)
                self._changes += 1

    def _encode_labelled(self, tile: SlideTile) -> None:
        if self._examples.lacks(tile):
            with self._reporting(tile.row):
                grid = self._features.compute(tile)
                with self._lock:
                    self._examples.learn(tile, grid)

    def _encode_sample(self) -> Iterator[bool]:
        """Encode the sample a tile at a time. It is urgent until it gives a first projection."""
        builder = self._builder
        with self._reporting(None):
            for tissue in dict.fromkeys([self._settings.tissue, False]):  # Perhaps no tissue is found.
                settings = replace(self._settings, tissue=tissue)
                for drawn in draw_tiles(self._rows, settings, self._features.disk, self._report):
                    with self._reporting(drawn.tile.row):
                        builder.add(drawn, self._features.compute(drawn.tile))
                    if len(builder) == MAX_TILES:
                        break
                    yield not builder.sample
                if len(builder):
                    break
            builder.finish()
        self._total = len(builder)

    @contextmanager
    def _reporting(self, row: Row | None) -> Iterator[None]:
        """Put a failure in the state, so that it stops no other work."""
        try:
            with explaining_lack_of_memory():
                yield
        except Exception as error:
            self._report(row, error)

    def _report(self, row: Row | None, error: Exception) -> None:
        if not isinstance(error, InputError):
            logging.getLogger(__name__).error("The live model failed.", exc_info=error)
        with self._lock:
            self._errors[row] = f"{row.name}: {error}" if row else str(error)
