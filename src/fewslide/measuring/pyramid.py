"""Reading one of our masks at the level of its pyramid that suits the scale."""

import math
import re
from functools import cached_property
from pathlib import Path

import numpy as np

from fewslide.errors import InputError
from fewslide.slides.grid import Bounds, Window, read_inside
from fewslide.slides.rasters import UNLABELLED, Area, nearest
from fewslide.slides.readers import decoding, open_mask_file
from fewslide.slides.slide import Slide

SURVEY_SIDE = 1024


def survey_grid(size: tuple[int, int], scale: float) -> tuple[float, Window]:
    """Return the scale, doubled until a slide of `size` fits into SURVEY_SIDE, and the slide's window."""
    scale *= 2 ** max(math.ceil(math.log2(max(size) / scale / SURVEY_SIDE)), 0)
    return scale, Window(0, 0, *(max(round(side / scale), 1) for side in size))


class PyramidMask:
    """A mask from `write_mask`. Its coarser levels are samples, so areas from them have no bias."""

    def __init__(self, path: Path, slide: Slide) -> None:
        self._path, self._reader, self._slide_size = path, open_mask_file(path), slide.size
        if not (stated := re.search(r'PhysicalSizeX="([^"]+)"', self._reader.description)):
            raise InputError(f"{path} is not as `fewslide predict` wrote it. Predict the slide again.")
        self._last: tuple[float, Window, np.ndarray] | None = None
        """A window is read once as tissue, and again for the class to measure within."""
        width = self._reader.levels[0].size[0]
        self.scale = float(stated[1]) / slide.mpp
        if abs(slide.size[0] / self.scale - width) > 1:  # The table's mpp has been rounded since.
            self.scale = slide.size[0] / width

    @cached_property
    def _survey(self) -> tuple[float, Window, np.ndarray]:
        scale, window = survey_grid(self._slide_size, self.scale)
        return scale, window, self._read(scale, window)

    @cached_property
    def _labelled(self) -> Area:
        return Area(self._survey[2] != UNLABELLED, self._survey[0])

    def read(self, scale: float, window: Window) -> np.ndarray:
        if (scale, window) == self._survey[:2]:
            return self._survey[2]
        if not self._last or self._last[:2] != (scale, window):
            self._last = scale, window, self._read(scale, window)
        return self._last[2]

    def touches(self, bounds: Bounds) -> bool:
        return self._labelled.touches(bounds)

    def _read(self, scale: float, window: Window) -> np.ndarray:
        level = min(max(int(math.log2(scale / self.scale) + 1e-9), 0), len(self._reader.levels) - 1)
        size, own_scale = self._reader.levels[level].size, self.scale * 2**level

        def read(part: Window) -> np.ndarray:
            with decoding(self._path):
                return read_inside(part, size, lambda inside: self._reader.read(level, inside))

        if math.isclose(scale, own_scale):
            return read(window)
        return nearest(read, scale, window, Window(0, 0, *size).level0(own_scale), size)
