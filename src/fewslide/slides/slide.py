"""A slide, and views of it at a chosen resolution."""

import hashlib
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from cachetools import LRUCache, cached
from PIL import Image

from fewslide.errors import InputError
from fewslide.files import digest
from fewslide.slides.finding import pixel_files
from fewslide.slides.formats.base import PictureReader, Reader, file_version
from fewslide.slides.formats.jpeg_tiles import SHRINKS
from fewslide.slides.formats.resolution import is_plausible
from fewslide.slides.grid import Window, assemble, cover
from fewslide.slides.readers import decoding, open_slide_file
from fewslide.threads import cpu_threads, prefetch

MAX_ASPECT = 1.1
"""The longer side of a pixel may be this many times the shorter."""
SNAP = 0.02
"""The relative error in mpp that is accepted so that a view can use whole pixels of a level."""
BLOCK = 512
MAX_READERS = 8
CACHE_BYTES = 1 << 30
_MAX_SOURCE_SIDE = 4096


@dataclass(frozen=True)
class Slide:
    """A slide file. It holds no handle, so it can be sent to other processes."""

    path: Path
    size: tuple[int, int]
    mpp: float
    key: str
    """A hash of the size and of sampled blocks of its files: the same wherever they are moved."""

    @classmethod
    def open(
        cls,
        path: Path,
        mpp: float | None = None,
        way_out: str = "in the mpp column",
        assumed_mpp: float | None = None,
    ) -> Self:
        """Open a slide. `way_out` tells the user where to give a missing resolution.

        `mpp` overrides the file's own, and says that its pixels are square.
        `assumed_mpp` only fills in where the file states no plausible one.
        """
        reader = open_slide_file(path)
        if mpp is None:
            _require_square_pixels(path, reader)
            mpp = reader.mpp if reader.states_mpp or assumed_mpp is None else assumed_mpp
        if mpp is None:
            raise InputError(f"{path.name} does not state its resolution. Give its µm/px {way_out}.")
        if not is_plausible(mpp):
            raise InputError(
                f"{path.name} is said to have {mpp:.4g} µm/px, which no scanner produces. "
                f"Give its true resolution {way_out}."
            )
        return cls(path, reader.levels[0].size, mpp, content_key(path))

    @property
    def reader(self) -> Reader:
        return open_slide_file(self.path)

    @property
    def is_flat(self) -> bool:
        """Whether the file is a plain image, not a scanner's slide or a pyramid."""
        return len(self.reader.levels) == 1 and isinstance(self.reader, PictureReader)

    def at(self, mpp: float) -> View:
        """The slide at about `mpp`, read from the coarsest level that is fine enough."""
        wanted = mpp / self.mpp
        factors = [level.downsample for level in self.reader.levels]
        usable = [index for index, factor in enumerate(factors) if factor <= wanted * (1 + SNAP)]
        level = max(usable, key=factors.__getitem__, default=0)
        step = wanted / factors[level]
        if abs(round(step) / step - 1) <= SNAP:
            step = round(step)
        return View(self, level, step, step * factors[level])

    def overview(self, mpp: float, max_side: int) -> View:
        return self.at(max(mpp, self.mpp * max(self.size) / max_side))


@dataclass(frozen=True)
class View:
    """A slide as one RGB image, each of whose pixels spans `scale` level-0 pixels."""

    slide: Slide
    level: int
    step: float
    """Pixels of the level for each pixel of the view."""
    scale: float

    @property
    def mpp(self) -> float:
        return self.slide.mpp * self.scale

    @cached_property
    def size(self) -> tuple[int, int]:
        width, height = self.slide.size
        return max(round(width / self.scale), 1), max(round(height / self.scale), 1)

    @property
    def whole(self) -> Window:
        return Window(0, 0, *self.size)

    def read(self, window: Window) -> np.ndarray:
        """Return (height, width, 3) uint8, white outside the slide. Large windows are read in parts."""
        side = max(int(_MAX_SOURCE_SIDE / self.step), 1)
        if window.intersection(self.whole) == window and max(window.width, window.height) <= side:
            return self._resample(window)
        return self._read_in_parts(window, side, self._resample)

    def read_whole(self) -> np.ndarray:
        """Return all of a view that fits in memory, read on every core."""
        parts, pixels = cover(self.size, 2 * BLOCK), np.empty((*self.size[::-1], 3), np.uint8)
        workers = min(cpu_threads(), MAX_READERS) if len(parts) > 1 else 0
        for part, read in zip(parts, prefetch(self.read, parts, workers), strict=True):
            pixels[part.slices_in(self.whole)] = read
        return pixels

    def _read_in_parts(self, window: Window, side: int, read: Callable[[Window], np.ndarray]) -> np.ndarray:
        inside = window.intersection(self.whole)

        def part(column: int, row: int) -> np.ndarray:
            place = Window(inside.x + column * side, inside.y + row * side, side, side)
            return read(place.intersection(inside))

        shifted = window._replace(x=window.x - inside.x, y=window.y - inside.y)
        return assemble(shifted, (inside.width, inside.height), (side, side), part, (3,))

    def read_cached(self, window: Window) -> np.ndarray:
        """Read through a bounded cache. Training reads the same places many times."""
        return assemble(window, self.size, (BLOCK, BLOCK), lambda *place: _block(self, *place), (3,))

    def _resample(self, window: Window) -> np.ndarray:
        size = window.width, window.height
        with decoding(self.slide.path):
            read, step = self._source()
            if isinstance(step, int):
                pixels = read(Window(*(value * step for value in window)))
                return pixels if step == 1 else cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
            left, top, right, bottom = window.level0(step)
            margin = math.ceil(max(step, 2))  # The filter's reach, so that neighbouring reads agree.
            x, y = max(int(left) - margin, 0), max(int(top) - margin, 0)
            source = Window(x, y, math.ceil(right) + margin - x, math.ceil(bottom) + margin - y)
            pixels = read(source)
        kernel = Image.Resampling.HAMMING if step > 1 else Image.Resampling.BICUBIC
        box = (left - x, top - y, right - x, bottom - y)
        return np.asarray(Image.fromarray(pixels).resize(size, kernel, box))

    def _source(self) -> tuple[Callable[[Window], np.ndarray], float]:
        """Return the fastest way to read the level, and how many of its pixels span one of the view."""
        reader, step = self.slide.reader, self.step
        if tiles := reader.jpeg_tiles(self.level):
            if isinstance(step, int):
                shrink = math.gcd(step, SHRINKS[0])
                return partial(tiles.read, shrink=shrink), step // shrink
            shrink = next((shrink for shrink in SHRINKS if shrink <= step), 1)
            return partial(tiles.read, shrink=shrink), step / shrink
        return partial(reader.read, self.level), step


@cached(LRUCache(CACHE_BYTES, getsizeof=lambda block: block.nbytes), lock=threading.Lock())
def _block(view: View, column: int, row: int) -> np.ndarray:
    return view.read(Window(column * BLOCK, row * BLOCK, BLOCK, BLOCK).intersection(view.whole))


def _require_square_pixels(path: Path, reader: Reader) -> None:
    size = reader.pixel_size
    if size and any(map(is_plausible, size)) and max(size) > MAX_ASPECT * min(size) * (1 + 1e-9):
        raise InputError(
            f"{path.name} has pixels that are not square: {size[0]:.4g} x {size[1]:.4g} µm. Resample it to "
            "square pixels or, if the file is wrong, give its true resolution in a slide table's mpp column."
        )


def content_key(path: Path) -> str:
    """Return the `Slide.key` of the files that are at `path` now."""
    hashes = [_sampled_hash(file, file_version(file)) for file in pixel_files(path)]
    return digest(hashes) if len(hashes) > 1 else hashes[0]


@lru_cache(maxsize=1 << 16)
def _sampled_hash(path: Path, version: tuple[int, int], blocks: int = 64, length: int = 16384) -> str:
    size = version[0]
    hasher = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in np.linspace(0, max(size - length, 0), blocks):
            file.seek(int(offset))
            hasher.update(file.read(length))
    return hasher.hexdigest()[:16]
