"""A quick look at a whole slide, and telling whether two files show the same scan."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from fewslide.errors import InputError
from fewslide.slides.damage import DamagedSlideError, blaming_the_file
from fewslide.slides.grid import Window, assemble
from fewslide.slides.readers import decoding
from fewslide.slides.slide import Slide

QUICK_PIXELS = 32_000_000
"""A slide with no level under this size takes seconds to look at."""
_SKETCH, _DETAIL = 32, 128


class Glance(NamedTuple):
    picture: np.ndarray
    scale: float

    @property
    def window(self) -> Window:
        return Window(0, 0, self.picture.shape[1], self.picture.shape[0])


def glance(slide: Slide, side: int) -> Glance:
    """The slide at `side` pixels or fewer, by plain averages of a coarse level. Quicker than a view."""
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
        raise DamagedSlideError(str(blaming_the_file(error)), slide) from error
    return Glance(picture, downsample * factor)


def is_quick(slide: Slide) -> bool:
    return min(math.prod(level.size) for level in slide.reader.levels) <= QUICK_PIXELS


def copies(slides: Sequence[Slide], others: Sequence[Slide]) -> Iterator[tuple[Slide, Slide]]:
    """Each of `slides` that is a re-saved or resized copy of one of `others`, with that one.

    Only slides of one size, in pixels or in µm, are read. A like outline is not enough, since cores and
    serial sections have that: the fine texture must agree too.
    """
    sketch = cache(_sketch)
    pixels = np.array([other.size for other in others]).reshape(-1, 2)
    microns = pixels * np.array([[other.mpp] for other in others]).reshape(-1, 1)
    for slide in slides:
        as_large = np.isclose(microns, np.multiply(slide.size, slide.mpp), rtol=0.01).all(axis=1)
        alike = list(compress(others, as_large | (pixels == slide.size).all(axis=1)))
        likeness = [sketch(slide) @ sketch(other) for other in alike]
        if alike and max(likeness) > 0.95:
            other = alike[int(np.argmax(likeness))]
            with suppress(InputError):  # Damage is reported by whatever goes on to use the slide.
                if _same_texture(slide, other, sketch(slide)):
                    yield slide, other


def _unit(values: np.ndarray) -> np.ndarray:
    """A vector whose product with another is their correlation, or 0 for a blank picture."""
    centred = values.ravel() - values.mean()
    return centred / max(float(np.linalg.norm(centred)), 1)


def _grey(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _sketch(slide: Slide) -> np.ndarray:
    with suppress(InputError):
        if is_quick(slide):
            grey = _grey(glance(slide, 16 * _SKETCH).picture)
            return _unit(cv2.resize(grey, (_SKETCH, _SKETCH), interpolation=cv2.INTER_AREA))
    return np.zeros(_SKETCH**2, np.float32)


def _same_texture(slide: Slide, other: Slide, sketch: np.ndarray) -> bool:
    """Compare the fine detail at the darkest place, allowing for a shift of a few pixels."""
    width = min(slide.size[0], other.size[0]) / 2
    down, across = (np.array(divmod(int(sketch.argmin()), _SKETCH)) + 0.5) / _SKETCH
    details = []
    for each in (slide, other):
        view = each.at(each.mpp * each.size[0] / width)
        x, y = (
            round(at * extent) - _DETAIL // 2 for at, extent in zip((across, down), view.size, strict=True)
        )
        grey = _grey(view.read(Window(x, y, _DETAIL, _DETAIL).intersection(view.whole)))
        # Signs, so that a strong edge such as the tissue's border counts for no more than its pixels.
        details.append(np.sign(cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 3)))
    inner = details[1][4:-4, 4:-4]
    return bool(inner.any() and cv2.matchTemplate(details[0], inner, cv2.TM_CCOEFF_NORMED).max() > 0.6)
