"""What a layer is, and the layers that are read from a file for each slide."""

import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from cachetools import LRUCache

from fewslide.slides.grid import Bounds
from fewslide.viewer.background import Background
from fewslide.viewer.tiles import Content

KEPT_SLIDES = 3
"""How many slides' contents each layer keeps in memory."""


class LayerState(NamedTuple):
    content: Content | None = None
    version: int = 0
    """Changes whenever the slide's tiles do."""
    busy: str | None = None
    """What the layer is working on."""
    note: str | None = None
    error: str | None = None


class Layer(Protocol):
    title: str

    def state(self, slide: str, view: Bounds | None = None) -> LayerState:
        """Return at once what there is to show of a slide, and start on what `view` lacks."""
        ...


class FileLayer:
    """A layer whose content for a slide is read once, in the background. `read` may return a note instead."""

    def __init__(self, title: str, read: Callable[[str], Content | str]) -> None:
        self.title, self._read = title, read
        self._readings = LRUCache[str, Background[Content | str]](KEPT_SLIDES)
        self._lock, self._one_at_a_time = threading.Lock(), threading.Lock()

    def state(self, slide: str, view: Bounds | None = None) -> LayerState:
        with self._lock:
            reading = self._readings.setdefault(slide, Background(partial(self._read_if_wanted, slide)))
        if not reading.is_finished(0.03):
            return LayerState(busy="Loading")
        if isinstance(reading.value, Content):
            return LayerState(reading.value, 1)
        return LayerState(note=reading.value, error=reading.error)

    def _read_if_wanted(self, slide: str) -> Content | str:
        """Pass over the slides that the user has only stepped through."""
        with self._one_at_a_time:
            return self._read(slide) if slide in self._readings else ""
