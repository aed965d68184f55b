"""Thumbnails of whole slides."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from fewslide.errors import InputError
from fewslide.slides.damage import DamagedSlideError, require_file_at_fault
from fewslide.slides.grid import Window, assemble
from fewslide.slides.readers import decoding
from fewslide.slides.slide import Slide

QUICK_PIXELS = 32_000_000
"""A thumbnail takes seconds if the slide's smallest level is larger than this."""


class Thumbnail(NamedTuple):
    picture: np.ndarray
    scale: float

    @property
    def window(self) -> Window:
        return Window(0, 0, self.picture.shape[1], self.picture.shape[0])


def thumbnail(slide: Slide, side: int) -> Thumbnail:
    """Return the slide at `side` pixels or fewer, by averaging a coarse level. Faster than a view."""
    reader = slide.reader
    level = slide.overview(slide.mpp, max(side // 2, 1)).level
    (width, height), downsample = reader.levels[level].size, reader.levels[level].downsample
    factor = math.ceil(max(width, height) / side)
    block = max(2048 // factor, 1)
    span = block * factor

    def reduced(column: int, row: int) -> np.ndarray:
        part = Window(column * span, row * span, span, span).intersection(Window(0, 0, width, height))
        return np.asarray(Image.fromarray(reader.read(level, part)).reduce(factor))

    size = math.ceil(width / factor), math.ceil(height / factor)
    try:
        with decoding(slide.path):
            picture = assemble(Window(0, 0, *size), size, (block, block), reduced, (3,))
    except InputError as error:
        raise DamagedSlideError(str(require_file_at_fault(error)), slide) from error
    return Thumbnail(picture, downsample * factor)


def is_quick(slide: Slide) -> bool:
    return min(math.prod(level.size) for level in slide.reader.levels) <= QUICK_PIXELS
