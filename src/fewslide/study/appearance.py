"""Telling by its pixels whether a picture is a mask, or shows the same as a slide."""

import math
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

from fewslide.errors import InputError
from fewslide.slides.formats.base import Reader
from fewslide.slides.formats.tiff import TIFF_SUFFIXES
from fewslide.slides.grid import Window
from fewslide.slides.readers import decoding, open_mask_file, open_slide_file
from fewslide.slides.thumbnails import is_quick, thumbnail
from fewslide.study.table import try_open

FEW_VALUES = 32
_SAMPLE_SIDE, _PATCH = 1024, 64


def has_one_band(path: Path) -> bool:
    """Whether a picture is grey or of indices. Only its header is read."""
    with suppress(InputError), decoding(path):
        if path.suffix.lower() in TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                return len(tiff.series[0].shape) == 2
        with Image.open(path) as image:
            return len(image.getbands()) == 1
    return False


def looks_like_mask(path: Path) -> bool | None:
    """Whether a picture has few values, or is made of even areas. None if it cannot be read."""
    for open_file in (open_mask_file, open_slide_file):
        with suppress(InputError), decoding(path):
            return _is_mask(_sample(open_file(path)))
    return None


def _sample(reader: Reader) -> np.ndarray:
    """Return the coarsest level that has detail, or patches from all over it if it is large."""
    detailed = [index for index, level in enumerate(reader.levels) if max(level.size) >= _SAMPLE_SIDE // 2]
    level = max(detailed, default=0)
    width, height = reader.levels[level].size
    if width * height <= 4 * _SAMPLE_SIDE**2:
        return np.atleast_3d(reader.read(level, Window(0, 0, width, height)))
    side = min(_PATCH, width, height)
    xs, ys = (np.linspace(0, end - side, _SAMPLE_SIDE // _PATCH, dtype=int) for end in (width, height))
    patches = [reader.read(level, Window(int(x), int(y), side, side)) for y in ys for x in xs]
    return np.atleast_3d(np.concatenate(patches))


def _is_mask(pixels: np.ndarray) -> bool:
    pixels = pixels[..., :3].astype(np.int64)
    codes = pixels @ (1 << 16 * np.arange(pixels.shape[2]))
    values, first, counts = np.unique(codes, return_index=True, return_counts=True)
    if len(values) <= min(FEW_VALUES, codes.size // 4):
        return True
    # Bare glass is even too, so only what stands out from the commonest colour is judged.
    background = pixels.reshape(codes.size, -1)[first[counts.argmax()]]
    stands_out = np.abs(pixels - background).max(axis=2)[1:, 1:] > 24
    is_even = (codes[1:, 1:] == codes[:-1, 1:]) & (codes[1:, 1:] == codes[1:, :-1])
    if stands_out.any() and is_even[stands_out].mean() > 0.6:
        return True
    # Smoothing or JPEG leaves a mask of small objects nothing even but its black background.
    return bool(
        background.max() <= 8 and (np.ptp(pixels, axis=2) <= 8).all() and counts.max() > codes.size / 5
    )


def is_picture_of(picture: Path, scan: Path) -> bool:
    """Whether `picture` is a smaller or re-saved copy of the slide `scan`."""
    small, large = try_open(picture), try_open(scan)
    if not small or not large or small.size[0] > large.size[0]:
        return False
    if not math.isclose(
        small.size[1], large.size[1] * small.size[0] / large.size[0], rel_tol=0.02, abs_tol=1
    ):
        return False
    if not is_quick(large):
        return small.size[0] * 4 < large.size[0]
    with suppress(InputError):
        one, other = (
            cv2.resize(
                thumbnail(slide, 512).picture.mean(axis=2), (16, 16), interpolation=cv2.INTER_AREA
            ).ravel()
            for slide in (small, large)
        )
        return bool(one.std() and other.std() and np.corrcoef(one, other)[0, 1] > 0.8)
    return False
