"""A trained model as a layer. It predicts what is in view, a window at a time, from the middle outwards."""

import math
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache

from fewslide.errors import explaining_lack_of_memory
from fewslide.slides.grid import Bounds, Window, cover
from fewslide.slides.rasters import Mosaic
from fewslide.slides.slide import Slide
from fewslide.viewer.background import explained, import_pytorch
from fewslide.viewer.layers import KEPT_SLIDES, LayerState
from fewslide.viewer.outlines import Outlines
from fewslide.viewer.tiles import Content

if TYPE_CHECKING:
    from fewslide.inference.predictor import Predictor

_COARSE = 8


class ModelLayer:
    def __init__(self, title: str, folder: Path, slide_of: Callable[[str], Slide], device: str) -> None:
        self.title, self._folder, self._slide_of, self._device = title, folder, slide_of, device
        self._predictor: Predictor | None = None
        self._slides = LRUCache[str, _SlidePrediction | str](2 * KEPT_SLIDES)
        """Each slide's prediction so far, or its error."""
        self._wanted: tuple[str, Bounds] | None = None
        self._worker: threading.Thread | None = None
        self._lock = threading.Lock()
        self._version = 0

    def state(self, slide: str, view: Bounds | None = None) -> LayerState:
        with self._lock:
            found = self._slides.get(slide)
            if isinstance(found, str):
                return LayerState(error=found)
            left = len(found.due(view)) if found and view else 0
            if view and (left or not found):
                self._wanted = slide, view
                if not self._worker:
                    self._worker = threading.Thread(target=self._work, daemon=True)
                    self._worker.start()
        if not found:
            return LayerState(busy="Loading the model")
        busy = f"Predicting: {left} window{'s' * (left > 1)} left in view" if left else None
        return LayerState(found.content, found.version, busy, " ".join(found.notes) or None)

    def close(self) -> None:
        with self._lock:
            self._wanted, worker = None, self._worker
        if worker:
            worker.join(10)

    def _work(self) -> None:
        """Predict a window each time that `state` asks, so that a hidden layer costs nothing."""
        while True:
            with self._lock:
                wanted, self._wanted = self._wanted, None
                if not wanted:
                    self._worker = None
                    return
                slide, view = wanted
                found = self._slides.get(slide)
            try:
                with explaining_lack_of_memory():
                    found = found or _SlidePrediction(self._loaded(), self._folder, self._slide_of(slide))
                    if not isinstance(found, str) and (due := found.due(view)):
                        found.predict(due[0])
                        found.version = self._version = self._version + 1
            except Exception as error:
                found = explained(error)
            with self._lock:
                self._slides[slide] = found

    def _loaded(self) -> Predictor:
        if not self._predictor:
            import_pytorch()
            from fewslide.inference.predictor import Predictor

            self._predictor = Predictor.open(self._folder, self._device)
        return self._predictor


class _SlidePrediction:
    def __init__(self, predictor: Predictor, folder: Path, slide: Slide) -> None:
        from fewslide.inference.domain import Domain
        from fewslide.models.bundle import model_folder

        self._predictor, self._slide, config = predictor, slide, predictor.config
        self.notes = Domain.of(model_folder(folder)).check(slide)
        self._view, self._tissue = slide.at(config.mpp), predictor.task.stitching.tissue(slide, config)
        self._is_windowed = config.scales == [1.0]
        """A model of several scales has no one grid of windows, so it predicts the slide whole."""
        windows = (
            cover(self._view.size, config.window, config.overlap) if self._is_windowed else [self._view.whole]
        )
        self._due = [window for window in windows if self._tissue.touches(window.level0(self._view.scale))]
        self._classes, self._confidence = (_TwoLevels(self._view.size, self._view.scale) for _ in range(2))
        if predictor.task.labels.HAS_OBJECTS:
            self.content = Content(config.classes, outlines=Outlines.joined([]))
        else:
            self.content = Content(config.classes, self._classes, None, self._confidence)
        self.version = 0

    def due(self, view: Bounds) -> list[Window]:
        """Return the windows in view that are not yet predicted, the most central first."""
        left, top, right, bottom = (edge / self._view.scale for edge in view)
        seen = [w for w in self._due if w.right > left and w.x < right and w.bottom > top and w.y < bottom]
        return sorted(
            seen, key=lambda w: math.hypot(w.x + w.right - left - right, w.y + w.bottom - top - bottom)
        )

    def predict(self, window: Window) -> None:
        found = self._predictor.predict(
            self._slide, self._tissue, only=[window] if self._is_windowed else None
        )
        scale, overlap = self._view.scale, self._predictor.config.overlap
        more_right, more_below = window.right < self._view.size[0], window.bottom < self._view.size[1]
        if self.content.outlines is not None:
            edges = np.array([window.x > 0, window.y > 0, -more_right, -more_below]) * overlap / 2
            boxes = found.boxes[found.boxes.centred_in(tuple((window.level0(1) + edges) * scale))]
            parts = [self.content.outlines, Outlines.of(boxes.polygons, boxes.classes, boxes.scores)]
            self.content = replace(self.content, outlines=Outlines.joined(parts).indexed())
        else:
            own = window._replace(
                width=window.width - overlap * more_right, height=window.height - overlap * more_below
            )
            self._classes.put(own, found.area.read(scale, own))
            if found.confidence:
                self._confidence.put(own, found.confidence.read(scale, own))
        self._due = [other for other in self._due if other != window]


class _TwoLevels:
    """A mosaic with a coarse copy, from which a distant view is quick to read."""

    def __init__(self, size: tuple[int, int], scale: float) -> None:
        self._fine = Mosaic(size, scale)
        self._coarse = Mosaic((-(-size[0] // _COARSE), -(-size[1] // _COARSE)), scale * _COARSE)

    def put(self, window: Window, values: np.ndarray) -> None:
        self._fine.put(window.x, window.y, values)
        sampled = values[-window.y % _COARSE :: _COARSE, -window.x % _COARSE :: _COARSE]
        if sampled.size:
            self._coarse.put(-(-window.x // _COARSE), -(-window.y // _COARSE), sampled)

    def read(self, scale: float, window: Window) -> np.ndarray:
        return (self._coarse if scale > self._coarse.scale / 2 else self._fine).read(scale, window)

    def touches(self, bounds: Bounds) -> bool:
        return self._fine.touches(bounds)
