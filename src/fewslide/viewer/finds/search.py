"""Confirm: the likeliest and the most doubtful finds of a class, over all training slides."""

import threading
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from fewslide.annotations.labels import Labels
from fewslide.annotations.marks import Mark
from fewslide.errors import InputError, explaining_lack_of_memory
from fewslide.files import digest
from fewslide.live.cache import BoundedFiles
from fewslide.progress import Bar, listening
from fewslide.slides.grid import Window
from fewslide.slides.tissue import find_tissue
from fewslide.study.table import Row
from fewslide.viewer.finds.candidates import ORDERS, Candidates, Order, merits
from fewslide.viewer.finds.find import Find, answered
from fewslide.viewer.finds.sources import FolderSource, ModelSource, Source

NO_SOURCE = "Confirm shows a detector's finds. Train one, or start the viewer with --model or --predictions."
NO_DETECTOR = "Confirm is for detectors, and this model outlines areas. To correct it, paint on the slides."
KEPT_IN_ALL, KEPT_AT_LEAST = 20_000, 100
"""For each class and order, the slides share this many candidates in memory, but each has at least 100."""
CACHE_BYTES = 512 << 20
_CACHE_VERSION = 1


@dataclass(frozen=True)
class FindsState:
    searching: bool = False
    classes: tuple[str, ...] = ()
    """The detector's classes, once they are known."""
    done: int = 0
    total: int = 0
    """The slides searched so far, and all of them. The galleries change as `done` rises."""
    slide_share: float = 0
    """How far a model has got on the current slide."""
    skipped: tuple[str, ...] = ()
    """A message for each slide that offers nothing because of a fault."""
    unavailable: str | None = None
    """Why there is no gallery, and the way out."""


class Finds:
    """Searches the train rows in the background, and offers the finds that nobody has answered. Thread-safe.

    A `model` gives better galleries than `predictions`, but must first predict. With both, the predictions
    stand in for each slide until the model has reached it. `marks_of` is asked at every gallery.
    `labels_of` gives a row's own annotations in the study's `classes`. It is called in the background.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        cache_folder: Path,
        *,
        model: Path | None = None,
        predictions: Path | None = None,
        marks_of: Callable[[Row], Sequence[Mark]] = lambda row: (),
        labels_of: Callable[[Row], Labels | None] = lambda row: None,
        classes: Sequence[str] = (),
        device: str = "auto",
    ) -> None:
        self._rows = _cases_in_turn([row for row in rows if row.split == "train"])
        self._cache_folder, self._model, self._predictions = cache_folder, model, predictions
        self._marks_of, self._labels_of, self._study_classes = marks_of, labels_of, classes
        self._device, self._lock, self._closed = device, threading.Lock(), threading.Event()
        self._cached = BoundedFiles(cache_folder, "finds-*.npz", CACHE_BYTES)
        self._candidates: dict[Row, Candidates] = {}
        self._offered = LRUCache[str, Find](10_000)
        self._thread = threading.Thread(target=self._search, name="finds", daemon=True)
        self._state = FindsState(unavailable=None if model or predictions else NO_SOURCE)

    def start(self) -> None:
        """Begin the search, unless that was done. Call it when Confirm is opened, since it costs CPU."""
        with self._lock:
            if self._thread.ident is None and not self._state.unavailable:
                self._state = replace(self._state, searching=True, total=len(self._rows))
                self._thread.start()

    def wait(self) -> None:
        """Return when a search that was started has ended."""
        if self._thread.ident:
            self._thread.join()

    def close(self) -> None:
        """Stop the search after the current window. Finished slides stay in the cache."""
        self._closed.set()
        self.wait()

    def state(self) -> FindsState:
        return self._state

    def gallery(self, name: str, order: Order = "likeliest", limit: int = 60) -> list[Find]:
        """Return the first unanswered finds of a class on the slides searched so far."""
        if order not in ORDERS:
            raise InputError(f"The order is {order!r}. Choose from {', '.join(ORDERS)}.")
        with self._lock:
            classes, slides = self._state.classes, list(self._candidates.items())
        if name not in classes or not slides:
            return []
        column = classes.index(name)
        parts = [merits(own.scores, own.threshold, order)[:, column] for _, own in slides]
        merit, ends = np.concatenate(parts), np.cumsum(list(map(len, parts)))
        is_answered = cache(lambda at: answered(slides[at][1].boxes, self._marks_of(slides[at][0])))
        ranked = np.argsort(-merit, kind="stable")[: np.isfinite(merit).sum()]
        finds: list[Find] = []
        for place, at in zip(ranked, np.searchsorted(ends, ranked, "right"), strict=True):
            if len(finds) >= limit:
                break
            if not is_answered(at)[index := place - ends[at] + len(parts[at])]:
                row, candidates = slides[at]
                finds.append(Find.of(row, candidates, index, classes, name))
        with self._lock:
            self._offered.update((find.id, find) for find in finds)
        return finds

    def find(self, id: str) -> Find | None:
        """Return a find that a gallery has offered, even if it was answered since."""
        with self._lock:
            return self._offered.get(id)

    def _update(self, **changes: object) -> None:
        with self._lock:
            self._state = replace(self._state, **changes)  # type: ignore[arg-type]

    def _search(self) -> None:
        try:
            with suppress(_ClosedError), listening(_Windows(self._closed, self._update)):
                if self._predictions and self._rows:
                    with suppress(*[InputError] if self._model else []):
                        self._search_with(FolderSource(self._predictions, self._rows))
                if self._model:
                    self._search_with(ModelSource(self._model, self._device))
        except InputError as error:
            self._update(unavailable=str(error))
        except Exception as error:
            self._update(unavailable=f"The search for finds failed: {error!r}")
            raise
        finally:
            self._update(searching=False)

    def _search_with(self, source: Source) -> None:
        if not source.has_objects:
            raise InputError(NO_DETECTOR)
        with self._lock:
            if tuple(source.classes) != self._state.classes:
                self._candidates.clear()
            self._state = replace(self._state, classes=tuple(source.classes), done=0, skipped=())
        for done, row in enumerate(self._rows, 1):
            if self._closed.is_set():
                raise _ClosedError
            try:
                with explaining_lack_of_memory():
                    self._search_slide(source, row)
            except (InputError, OSError) as error:
                self._update(skipped=(*self._state.skipped, f"{row.name}: {error}"))
            self._update(done=done, slide_share=0)

    def _search_slide(self, source: Source, row: Row) -> None:
        labels = self._labels_of(row)
        if labels and _covers_tissue(labels, row):
            return
        key = digest([_CACHE_VERSION, row.slide.key, row.slide.mpp, source.key(row)])
        path = self._cache_folder / f"finds-{key}.npz"
        try:
            found = Candidates.load(path)
        except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
            found = source.candidates(row)
            with suppress(OSError):  # A full disk only costs time at the next start.
                found.save(path)
        self._cached.note_use(path)
        if labels:
            found = found.unannotated(labels, source.classes, self._study_classes)
        found = found.best(max(KEPT_IN_ALL // len(self._rows), KEPT_AT_LEAST))
        with self._lock:
            self._candidates[row] = found


class _ClosedError(Exception):
    pass


@dataclass(frozen=True)
class _Windows:
    """Listens to the predictor, to show its progress on a slide and to stop it there."""

    closed: threading.Event
    update: Callable[..., None]

    def moved(self, bar: Bar) -> None:
        if self.closed.is_set():
            raise _ClosedError
        self.update(slide_share=bar.done / bar.total)

    def ended(self, bar: Bar) -> None:
        pass

    def said(self, message: str) -> None:
        pass


def _cases_in_turn(rows: Sequence[Row]) -> list[Row]:
    """Return each case's first slide, then each case's second, and so on. Annotated slides come last."""
    seen, turn = Counter[str](), {}
    for row in sorted(rows, key=lambda row: bool(row.annotations)):
        turn[row] = bool(row.annotations), seen[row.case]
        seen[row.case] += 1
    return sorted(rows, key=turn.__getitem__)


def _covers_tissue(labels: Labels, row: Row) -> bool:
    tissue = find_tissue(row.slide, True)
    values = labels.area.read(tissue.scale, Window(0, 0, *tissue.pixels.shape[::-1]))
    return bool(tissue.pixels.any()) and not values[tissue.pixels].any()
