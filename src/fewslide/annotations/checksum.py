"""A checksum that shows whether someone has edited a predicted shape.

It cannot be a hash of the vertices: QuPath reorders them, drops some, and rounds the rest to float32. So it
is a sum of things that those steps barely move, and is compared with a tolerance.
"""

import zlib
from collections.abc import Sequence

import numpy as np
import shapely

from fewslide.annotations.conventions import normalise_name

_MODULUS = 4096
"""Small enough that float32, in which QuPath keeps a detection's measurements, holds two decimals."""
_TOLERANCE = 0.1
_BOUNDS_WEIGHTS = np.sqrt([0.3, 0.5, 0.7, 1.1])
"""No two are in a simple ratio, so that moves of whole pixels do not cancel."""


def checksums(geometries: np.ndarray, names: Sequence[str | None]) -> np.ndarray:
    """Return a number for each shape, which changes with its class, its bounds and its area."""
    numbers = {name: zlib.crc32(ascii(normalise_name(name or "")).encode()) / 100 for name in set(names)}
    classes = np.array([numbers[name] for name in names])
    outlines = shapely.bounds(geometries) @ _BOUNDS_WEIGHTS + np.sqrt(shapely.area(geometries))
    return ((classes + outlines) % _MODULUS).round(2)


def are_unchanged(geometries: np.ndarray, names: Sequence[str | None], stated: np.ndarray) -> np.ndarray:
    """Return whether each shape still fits the checksum that was written with it."""
    apart = (checksums(geometries, names) - stated) % _MODULUS
    return np.minimum(apart, _MODULUS - apart) <= _TOLERANCE
