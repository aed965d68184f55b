"""Where the live model paints: on what `predict` would take for tissue."""

import threading

import numpy as np
from cachetools import LRUCache

from fewslide.live.settings import LiveSettings
from fewslide.live.tiles import SlideTile
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Area
from fewslide.slides.tissue import find_stained, find_tissue
from fewslide.study.table import Row

KEPT_SLIDES = 4


class Glass:
    """The bare glass of the slides last looked at. A slide has none until `find` has run. Thread-safe."""

    def __init__(self, settings: LiveSettings) -> None:
        self._is_enabled = settings.tissue
        self._find = find_tissue if settings.has_objects else find_stained
        self._tissue, self._lock = LRUCache[Row, Area](KEPT_SLIDES), threading.Lock()

    def is_due(self, row: Row) -> bool:
        return self._is_enabled and self._tissue_of(row) is None

    def find(self, row: Row) -> None:
        """Detect a slide's tissue, which takes seconds on a whole slide."""
        tissue = self._find(row.slide, True)
        with self._lock:
            self._tissue[row] = tissue

    def covers(self, tile: SlideTile) -> bool:
        tissue = self._tissue_of(tile.row)
        return tissue is not None and not tissue.touches(tile.bounds)

    def clear(self, row: Row, bounds: Bounds, classes: np.ndarray, confidence: np.ndarray) -> None:
        """Erase the glass from the pictures of a prediction."""
        if tissue := self._tissue_of(row):
            height, width = classes.shape
            scale = (bounds[2] - bounds[0]) / width
            outside = tissue.read(
                scale, Window(round(bounds[0] / scale), round(bounds[1] / scale), width, height)
            )
            classes |= outside
            confidence *= outside != UNLABELLED

    def _tissue_of(self, row: Row) -> Area | None:
        with self._lock:
            return self._tissue.get(row)
