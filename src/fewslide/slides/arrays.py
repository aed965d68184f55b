"""A picture in memory as a slide."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from fewslide.errors import InputError
from fewslide.files import digest
from fewslide.slides.formats.base import Level, PictureReader, Reader
from fewslide.slides.formats.flat import on_white
from fewslide.slides.formats.resolution import PLAUSIBLE_MPP, is_plausible
from fewslide.slides.grid import Window, assemble
from fewslide.slides.slide import Slide


class _ArrayReader(PictureReader):
    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.levels = [Level((pixels.shape[1], pixels.shape[0]), 1.0)]

    def read(self, level: int, window: Window) -> np.ndarray:
        size = self.levels[0].size
        return assemble(window, size, size, lambda *_: self.pixels, (3,))


@dataclass(frozen=True)
class _ArraySlide(Slide):
    source: _ArrayReader = field(compare=False)

    @property
    def reader(self) -> Reader:
        return self.source


@contextmanager
def array_slide(image: ArrayLike | Image.Image, mpp: float) -> Iterator[Slide]:
    """Provide the picture as a slide for the block."""
    if isinstance(mpp, bool) or not isinstance(mpp, Real) or not is_plausible(float(mpp)):
        least, most = PLAUSIBLE_MPP
        raise InputError(f"mpp is {mpp!r}. Give the picture's µm/px, a number from {least:g} to {most:g}.")
    reader = _ArrayReader(_rgb(image))
    key = digest([reader.pixels.shape, hashlib.sha256(reader.pixels.data).hexdigest()])
    try:
        yield _ArraySlide(Path("The picture"), reader.levels[0].size, float(mpp), key, reader)
    finally:
        del reader.pixels  # The caches of tissue masks keep the slide, and must not keep its pixels.


def _rgb(image: ArrayLike | Image.Image) -> np.ndarray:
    """Return read-only (height, width, 3) uint8 pixels, as they would be read from a PNG file."""
    if isinstance(image, str | PathLike):
        raise InputError(f"{image} is a path. Give its pixels as an array, or the file to fewslide.predict.")
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = on_white(image)
    try:
        pixels = np.asarray(image)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The picture cannot be made a NumPy array ({error}).") from error
    _require_one_picture(pixels)
    if pixels.shape[2:] != (3,):
        pixels = on_white(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))
    pixels = np.ascontiguousarray(pixels).view()
    pixels.flags.writeable = False
    return pixels


def _require_one_picture(pixels: np.ndarray) -> None:
    shape, channels = pixels.shape, (1, 3, 4)
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and shape[2] in channels)):
        way_out = "Give one brightfield picture of (height, width, 3), in RGB."
        if pixels.size and pixels.ndim == 3 and shape[0] in channels:
            way_out = "Put the channels last, with numpy.moveaxis(picture, 0, -1)."
        raise InputError(f"The picture has the shape {shape}. {way_out}")
    if pixels.dtype != np.uint8:
        raise InputError(
            f"The picture holds {pixels.dtype}, but must hold uint8 from 0 to 255. Scale it to that range, "
            'undo any normalisation, and convert it with astype("uint8").'
        )
