"""The live model as a layer. It is built in the background when it is first shown."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fewslide.annotations.marks import Mark
from fewslide.errors import InputError
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED
from fewslide.study.marks import MarkStore
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.viewer.background import Background, explained
from fewslide.viewer.catalogue import Catalogue
from fewslide.viewer.layers import LayerState
from fewslide.viewer.tiles import Content

if TYPE_CHECKING:
    from fewslide.live.model import LiveModel, Place

_REMEMBERED_PLACES = 200
_REST_SECONDS = 0.7
"""The survey of the cohort waits this long after a mark or a move."""
_SECONDS_BETWEEN_REPAINTS = 1.2
"""While a view is encoded. Each repaint takes time from the encoder."""


class LiveLayer:
    title = "Live model"

    def __init__(self, catalogue: Catalogue, cache_folder: Path) -> None:
        self._catalogue, self._cache_folder = catalogue, cache_folder
        self._building = Background(self._build)
        self._model: LiveModel | None = None
        self._lock = threading.Lock()
        self._looked_at: tuple[str, Bounds] | None = None
        self._visited: list[Place] = []
        self._faults: dict[Row, str] = {}
        self._is_paused = self._is_closed = False
        self._version, self._repaint_at = 0, 0.0

    def state(self, slide: str, view: Bounds | None = None) -> LayerState:
        if not self._catalogue.classes:
            return LayerState(note="Add a class, and paint it.")
        self._building.is_finished()
        if not (model := self._model):
            error = self._building.error
            return LayerState(busy=None if error else "Loading the encoder", error=error)
        entry = self._catalogue.entry(slide)
        if not entry.row:
            return LayerState(error=entry.fault)
        if view and (slide, view) != self._looked_at:
            self._looked_at, self._repaint_at = (slide, view), 0
            model.rest(_REST_SECONDS)
            model.look_at(entry.row, view)
        live, busy, note = model.state(), None, None
        if live.pending_in_view:
            busy = f"Reading this view: {live.pending_in_view} left"
        if view and live.version != self._version and (not busy or time.monotonic() > self._repaint_at):
            self._version, self._repaint_at = live.version, time.monotonic() + _SECONDS_BETWEEN_REPAINTS
        if live.view_too_large:
            note = "Zoom in to see the prediction."
        elif not live.can_predict:
            note = "It predicts once two kinds of thing are marked."
        elif live.encoded < live.total and not self._is_paused:
            note = f"Surveying the cohort for Next: {100 * live.encoded // live.total}%"
        classes, confidence = (_Predicted(model, entry.row, is_confidence) for is_confidence in (False, True))
        content = Content(self._catalogue.classes, classes, None, confidence) if live.can_predict else None
        return LayerState(content, self._version, busy, note, self._faults.get(entry.row) or live.error)

    def learn(self, slide: str, marks: list[Mark]) -> None:
        """Pass on a slide's marks. A model that is not built yet will read them from the disk."""
        with self._lock:
            if self._model and (row := self._catalogue.entry(slide).row):
                self._repaint_at = 0
                self._model.rest(_REST_SECONDS)
                self._model.set_marks(row, marks)

    def update_classes(self) -> None:
        with self._lock:
            if self._model:
                self._model.set_classes(self._catalogue.classes)

    def next_place(self) -> Place:
        """Return where a mark would help most, passing over the places that were offered lately."""
        if not self._catalogue.classes:
            raise InputError("Add a class first.")
        self._building.is_finished()
        if not self._model:
            raise InputError(self._building.error or "The live model is loading. Try again in a moment.")
        if not (place := self._model.next_place(self._visited)):
            self._visited = []
            raise InputError("No new place is surveyed yet. Try again in a moment.")
        self._visited = [*self._visited[-_REMEMBERED_PLACES:], place]
        return place

    def wait(self) -> None:
        """Block until the model is built, and has encoded the last view and all marks."""
        self._building.result()
        if self._model:
            self._model.wait()

    def pause(self, is_paused: bool) -> None:
        with self._lock:
            if self._model and is_paused != self._is_paused:
                self._model.pause(is_paused)
            self._is_paused = is_paused

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._model:
            self._model.close()

    def _build(self) -> None:
        catalogue = self._catalogue
        rows, settings = catalogue.rows(), catalogue.settings()
        from fewslide.live.model import LiveModel, LiveSettings

        study = Study(catalogue.study.parent, settings, rows, ())
        model = LiveModel(rows, LiveSettings.of(study), self._cache_folder)
        store = MarkStore.of_study(catalogue.study)
        with self._lock:
            if self._is_closed:
                return
            model.set_classes(catalogue.classes)
            marked = store.files()
            for row in rows:
                with suppress(InputError):  # The page names a damaged file when its slide is opened.
                    model.set_marks(row, store.read(row.slide) if row.slide.key in marked else [])
            model.pause(self._is_paused)
            model.start()
            self._model = model
        for row in rows:
            try:
                if row.split == "train" and not self._is_closed and (labels := catalogue.labels(row)):
                    model.set_annotations(row, labels)
            except InputError as error:
                self._faults[row] = f"This slide's annotations teach nothing: {explained(error)}"


@dataclass(frozen=True)
class _Predicted:
    model: Any
    row: Row
    is_confidence: bool

    def read(self, scale: float, window: Window) -> np.ndarray:
        classes, confidence = self.model.predict(self.row, window.level0(scale), window[2:])
        if self.is_confidence:
            return np.where(confidence > 0, np.rint(100 * confidence), UNLABELLED).astype(np.uint8)
        return np.ascontiguousarray(classes)

    def touches(self, bounds: Bounds) -> bool:
        return True
