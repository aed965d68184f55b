"""Where Confirm's candidates come from: a folder that `predict` wrote, or a model."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import shapely

from fewslide.annotations.labels import Boxes
from fewslide.annotations.radii import radii_of
from fewslide.errors import InputError
from fewslide.measuring.predicted import Predictions
from fewslide.study.sorting import GEOJSON
from fewslide.study.table import Row
from fewslide.viewer.finds.candidates import Candidates, best_objects, by_object

if TYPE_CHECKING:
    from fewslide.inference.predictor import Predictor

MOST_CACHED = 1000
"""How many objects of a slide are cached for each class and order."""
LEAST_CONFIDENCE = 0.02
"""A model is asked for everything down to this, which is low enough for it to give runner-up classes."""
_USUAL_THRESHOLD = 0.25
_OBJECT = re.compile(
    r'"classification": \{"name": ("(?:[^"\\]|\\.)*"), [^}]*\}, "measurements": \{"confidence": ([^,]+),'
)
_GEOMETRY, _PROPERTIES = '"geometry":', ',"properties":'


class Source(Protocol):
    classes: list[str]
    has_objects: bool

    def key(self, row: Row) -> Any:
        """Return all that the slide's candidates depend on, besides the slide."""

    def candidates(self, row: Row) -> Candidates:
        """Return the slide's best candidates, or raise an InputError that says why it has none."""


class FolderSource:
    """Predictions hold each object above the threshold, with its first choice of class alone."""

    def __init__(self, folder: Path, rows: Sequence[Row]) -> None:
        predictions = Predictions(folder, rows, {})
        self._found = predictions.found
        self.classes, self.has_objects = predictions.classes, predictions.has_objects

    def key(self, row: Row) -> Any:
        found = self._found[row]
        if not found.rows:
            raise InputError(found.reason)
        status = found.files[GEOJSON].stat()
        return found.digests, status.st_size, status.st_mtime_ns

    def candidates(self, row: Row) -> Candidates:
        """Read the file twice: all confidences, and then the outlines of the best objects alone."""
        found = self._found[row]
        path = found.files[GEOJSON]
        if found.is_corrected:
            raise InputError(f"{path.name} was edited by hand, so its finds are not offered again.")
        index_of = {json.dumps(name, ensure_ascii=False): index for index, name in enumerate(self.classes)}
        table = np.fromiter(
            ((hash(shape), index_of[name], float(score)) for shape, name, score in _objects(path)),
            [("key", np.int64), ("class", np.int64), ("score", float)],
        )
        rows = Boxes(np.empty((len(table), 4)), table["class"], table["score"])
        first, scores = by_object(table["key"], rows, len(self.classes))
        threshold = float(found.rows[0].get("threshold", _USUAL_THRESHOLD))
        scores = _with_guesses(scores, threshold)
        best = best_objects(scores, threshold, MOST_CACHED)
        best = best[np.argsort(first[best])]
        wanted, chosen = set(first[best].tolist()), rows[first[best]]
        texts = [shape for line, (shape, _, _) in enumerate(_objects(path)) if line in wanted]
        shapes = shapely.from_geojson(np.array(texts, object))
        boxes = Boxes(shapely.bounds(shapes).reshape(-1, 4), chosen.classes, chosen.scores, radii_of(shapes))
        return Candidates(boxes, scores[best], threshold, is_estimate=True)


def _objects(path: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the JSON of each object's geometry, class and confidence. Parsing whole lines is far slower."""
    with path.open(encoding="utf-8") as file:
        for line in file:
            if (end := line.find(_PROPERTIES)) >= 0 and (match := _OBJECT.search(line, end)):
                yield line[line.find(_GEOMETRY) + len(_GEOMETRY) : end], match[1], match[2]


def _with_guesses(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Guess the scores that the file lacks, always below the threshold.

    What an object's class leaves of its confidence is shared among the classes as they occur on the slide.
    """
    counts = np.bincount(scores.argmax(axis=1), minlength=scores.shape[1]) + 0.5
    left = (1 - scores.max(axis=1, keepdims=True)).clip(1e-4)
    return np.where(scores > 0, scores, threshold * left * counts / counts.sum()).astype(np.float32)


class ModelSource:
    """A model also gives runner-up classes and finds below its threshold. Making one loads PyTorch."""

    def __init__(self, model: Path, device: str) -> None:
        from fewslide.inference.domain import Domain
        from fewslide.models.bundle import model_folder, model_name, read_config
        from fewslide.tasks import TASKS

        self._folder, self._device = model_folder(model), device
        self._config, self._name = read_config(self._folder), model_name(self._folder)
        self._domain = Domain.of(self._folder)
        self.classes = self._config.classes
        self.has_objects = self._config.task in TASKS and TASKS[self._config.task].labels.HAS_OBJECTS

    @cached_property
    def _predictor(self) -> Predictor:
        from fewslide.inference.predictor import Predictor

        return Predictor.open(self._folder, self._device)

    def key(self, row: Row) -> Any:
        return self._name

    def candidates(self, row: Row) -> Candidates:
        self._domain.check(row.slide)
        threshold, tissue = (
            self._config.confidence,
            self._predictor.task.stitching.tissue(row.slide, self._config),
        )
        rows = self._predictor.predict(row.slide, tissue, min(LEAST_CONFIDENCE, threshold / 2)).boxes
        rows = rows[(rows.sizes > 0).all(axis=1)]
        keys = np.ascontiguousarray(rows.xyxy, float).view("V32").ravel()
        first, scores = by_object(keys, rows, len(self.classes))
        return Candidates(rows[first], scores, threshold).best(MOST_CACHED)
