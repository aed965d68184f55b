"""A folder that `predict` wrote, as a layer."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

from fewslide.annotations.conventions import IGNORE
from fewslide.measuring.features import class_of, feature_batches, outer_rings
from fewslide.measuring.predicted import Predictions
from fewslide.slides.grid import Bounds, Window, read_inside
from fewslide.slides.rasters import Raster, nearest
from fewslide.slides.slide import Slide
from fewslide.study.sorting import CONFIDENCE, GEOJSON
from fewslide.study.table import Row
from fewslide.viewer.outlines import Outlines
from fewslide.viewer.tiles import Content

_BATCH = 200
"""Features that are parsed at once. No other thread runs meanwhile."""


def read_prediction(predictions: Predictions, row: Row) -> Content | str:
    found, classes = predictions.found[row], predictions.classes
    if not found.rows:
        return f"No result: {found.reason}"
    if not predictions.has_objects:
        confidence = _Picture(found.files[CONFIDENCE], row.slide) if CONFIDENCE in found.files else None
        return Content(classes, _Locked(predictions.layer(row).tissue), None, confidence)
    if not found.is_corrected:
        names = [*classes, IGNORE] if found.status == "partial" else classes
        return Content(names, None, _read_outlines(found.files[GEOJSON], classes).indexed())
    objects = predictions.layer(row).objects
    assert objects is not None
    return Content(classes, None, Outlines.of(shapely.box(*objects.xyxy.T), objects.classes).indexed())


def _read_outlines(path: Path, classes: Sequence[str]) -> Outlines:
    """Read a detector's unedited file. What could not be read of the slide gets the class after the last."""
    index_of, parts = {name: index for index, name in enumerate(classes)}, []
    for features in feature_batches(path, _BATCH):
        corners, counts = outer_rings(features)
        part = Outlines(
            corners.astype(np.float32),
            counts,
            np.array([index_of.get(class_of(each), len(classes)) for each in features]),
            np.array([each["properties"]["measurements"].get("confidence", np.nan) for each in features]),
        )
        parts.append(part)
    return Outlines.joined(parts)


class _Picture:
    """A small picture of values that is stretched over a slide."""

    def __init__(self, path: Path, slide: Slide) -> None:
        with Image.open(path) as picture:
            self._values, self._size = np.asarray(picture), picture.size
        self._place: Bounds = (0, 0, *slide.size)

    def read(self, scale: float, window: Window) -> np.ndarray:
        cut = partial(read_inside, size=self._size, read=self._inside)
        return nearest(cut, scale, window, self._place, self._size)

    def _inside(self, window: Window) -> np.ndarray:
        return self._values[window.y : window.bottom, window.x : window.right]

    def touches(self, bounds: Bounds) -> bool:
        return True


class _Locked:
    """A raster that one thread reads at a time. A `PyramidMask` remembers its last window."""

    def __init__(self, raster: Raster) -> None:
        self._raster, self._lock = raster, threading.Lock()

    def read(self, scale: float, window: Window) -> np.ndarray:
        with self._lock:
            return self._raster.read(scale, window)

    def touches(self, bounds: Bounds) -> bool:
        return self._raster.touches(bounds)
