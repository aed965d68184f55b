"""Slides that report where they are damaged, and slides that read round their damage."""

import errno
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from fewslide.errors import InputError
from fewslide.slides.formats.base import Reader, file_version
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.readers import decoding, lacks_memory
from fewslide.slides.slide import Slide, View, content_key

SMALLEST_PART = 128
"""A part that cannot be read is halved until it is this wide, in pixels of its level."""
MAX_LOST_PARTS = 10_000


class DamagedSlideError(InputError):
    def __init__(self, message: str, slide: Slide | None = None) -> None:
        super().__init__(message)
        self.slide = slide


class WatchedSlide(Slide):
    """A slide whose failed reads raise a DamagedSlideError that carries the slide."""

    @property
    def reader(self) -> Reader:
        try:
            if _key_of_version(self.path, file_version(self.path)) != self.key:
                raise InputError(f"{self.path.name} changed while it was in use. Run the command again.")
            return super().reader
        except InputError as error:
            raise DamagedSlideError(str(require_file_at_fault(error)), self) from error

    def at(self, mpp: float) -> View:
        return _WatchedView(**vars(super().at(mpp)))


@lru_cache(maxsize=1 << 16)
def _key_of_version(path: Path, version: object) -> str:
    with decoding(path):
        return content_key(path)


class _WatchedView(View):
    def read(self, window: Window) -> np.ndarray:
        try:
            return super().read(window)
        except InputError as error:
            first = error.__cause__ if isinstance(error.__cause__, DamagedSlideError) else error
            raise DamagedSlideError(str(require_file_at_fault(first)), self.slide) from error


def require_file_at_fault(error: InputError) -> InputError:
    """Return `error` if the file is at fault. If memory or disk ran out, raise that instead."""
    cause = error.__cause__
    while isinstance(cause, InputError):
        cause = cause.__cause__
    if cause and lacks_memory(cause):
        raise MemoryError(str(error)) from None
    if isinstance(cause, OSError) and cause.errno == errno.ENOSPC:
        raise cause from None
    return error


@dataclass(eq=False)
class UnreadableParts:
    parts: set[Bounds] = field(default_factory=set)


@dataclass(frozen=True)
class SalvagedSlide(Slide):
    """A slide that reads as white where no level can be read, and records those parts in `losses`."""

    losses: UnreadableParts = field(default_factory=UnreadableParts)

    def at(self, mpp: float) -> View:
        return _SalvagedView(**vars(super().at(mpp)))


class _SalvagedView(View):
    slide: SalvagedSlide

    def read(self, window: Window) -> np.ndarray:
        try:
            return super().read(window)
        except InputError as error:
            require_file_at_fault(error)
            lost = self.slide.losses.parts
            if len(lost) >= MAX_LOST_PARTS or not (lost or self._is_partly_readable()):
                raise
        return self._salvage(window)

    def _salvage(self, window: Window) -> np.ndarray:
        inside = window.intersection(self.whole)
        side = max(inside.width, inside.height)
        if side > max(SMALLEST_PART / self.step, 1):
            return self._read_in_parts(window, -(-side // 2), self.read)
        if finer := self._finer():
            return finer.read(window)
        self.slide.losses.parts.add(inside.level0(self.scale))
        return np.full((window.height, window.width, 3), 255, np.uint8)

    def _finer(self) -> _SalvagedView | None:
        """The same view, from the next finer level."""
        factors = [level.downsample for level in self.slide.reader.levels]
        finer = max((factor for factor in factors if factor < factors[self.level]), default=None)
        return replace(self, level=factors.index(finer), step=self.scale / finer) if finer else None

    def _is_partly_readable(self) -> bool:
        """Whether any of nine sampled pixels can be read. If none can, salvaging is slow and futile."""
        level0 = View(self.slide, 0, 1, 1)
        places = (np.array([x, y]) * self.slide.size for y in (0.1, 0.5, 0.9) for x in (0.1, 0.5, 0.9))
        for x, y in places:
            try:
                level0.read(Window(int(x), int(y), 1, 1))
            except InputError:
                continue
            return True
        return False
