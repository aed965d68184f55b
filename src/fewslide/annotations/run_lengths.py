"""Outlines from the small masks that brush tools store inside an annotation file."""

from collections.abc import Sequence

import numpy as np
import shapely
from rasterio import Affine, features

_MAX_PIXELS = 2_000_000_000


def outline_of_mask(mask: np.ndarray, left: float, top: float) -> shapely.Geometry:
    """The outline of the true pixels of a mask whose corner is at (`left`, `top`)."""
    traced = features.shapes(mask.view(np.uint8), mask, transform=Affine.translation(left, top))
    return shapely.MultiPolygon([shapely.geometry.shape(part) for part, _ in traced])


def outline_of_runs(counts: Sequence[int], width: int, height: int) -> shapely.Geometry:
    """The outline of a mask given row by row as the lengths of its runs, starting with unset pixels."""
    runs = np.array(counts, np.int64)
    if runs.ndim != 1 or (runs < 0).any() or not runs.sum() <= width * height or width <= 0:
        raise ValueError("its run lengths do not fit the size of their mask")
    runs = runs[: len(runs) // 2 * 2]
    if not runs[1::2].any():
        return shapely.MultiPolygon()
    top, runs[0] = divmod(runs[0], width)  # Only the rows that hold something are decoded.
    if runs.sum() + width > _MAX_PIXELS:
        raise ValueError("a mask in it is too large")
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    mask = np.pad(pixels, (0, -len(pixels) % width)).reshape(-1, width)
    columns = np.flatnonzero(mask.any(axis=0))
    return outline_of_mask(mask[:, columns[0] : columns[-1] + 1].copy(), columns[0], top)


def decompress(text: str) -> list[int]:
    """Decode COCO's compressed run lengths.

    A character holds five bits of a signed number, and a sixth that says that more follow. From the fourth
    on, a number is the difference from the run before the last.
    """
    counts: list[int] = []
    value = bits = 0
    for code in (ord(character) - ord("0") for character in text):
        value, bits = value + (code % 32 << bits), bits + 5
        if code < 32:
            signed = value - (1 << bits) if code >= 16 else value
            counts.append(signed + (counts[-2] if len(counts) > 2 else 0))
            value = bits = 0
    return counts
