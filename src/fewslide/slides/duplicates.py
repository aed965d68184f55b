"""Fingerprints of slides' pixels, which tell whether two files show the same scan.

A fingerprint survives saving in another format, compression, resizing, a change of colours, flips and quarter
turns. It is 256 random sums over a picture of 16,384 pixels, from which the picture cannot be rebuilt.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image

from fewslide.slides.damage import DamagedSlideError
from fewslide.slides.slide import Slide
from fewslide.slides.thumbnails import thumbnail

SIDE = 128
LENGTH = 256
FULL_CONTRAST = 1.5
"""Detail is clipped to this many grey levels, so that a shared outline does not outweigh the texture."""
SAME_SCAN = 0.6
"""The least cosine between the fingerprints of a slide and its copy. Different fields stay under 0.35."""


@lru_cache(maxsize=1 << 12)
def fingerprints(slide: Slide) -> np.ndarray:
    """(8, LENGTH) int8: the slide's fingerprint, and then those of its seven flipped and turned copies."""
    picture, scale = thumbnail(slide, 4 * SIDE)
    grey = Image.fromarray(picture).convert("F")
    width, height = np.minimum(np.divide(slide.size, scale), grey.size).tolist()
    small = np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.HAMMING, (0, 0, width, height)))
    detail = cv2.GaussianBlur(small, (0, 0), 0.8) - cv2.GaussianBlur(small, (0, 0), 2)
    detail = detail.clip(-FULL_CONTRAST, FULL_CONTRAST).round(1)
    poses = np.array([np.rot90(side, turns).ravel() for side in (detail, detail.T) for turns in range(4)])
    order, signs = _projection()
    sums = (poses.take(order, axis=1) * signs).reshape(len(poses), -1, LENGTH).sum(axis=1)
    return np.round(127 * sums / np.abs(sums).max(axis=1, keepdims=True).clip(1)).astype(np.int8)


@cache
def _projection() -> tuple[np.ndarray, np.ndarray]:
    """A fixed shuffle of the pixels, and a sign for each. Saved models depend on these never changing."""
    numbers = np.frombuffer(hashlib.shake_128(b"fewslide").digest(8 * SIDE**2), "<u8")
    return np.argsort(numbers), np.where(numbers & 1, 1, -1).astype(np.float32)


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Scale fingerprints to (N, LENGTH) unit vectors. That of a blank picture stays 0."""
    floats = np.reshape(vectors, (-1, LENGTH)).astype(np.float32)
    return floats / np.linalg.norm(floats, axis=1, keepdims=True).clip(1)


def same_scans(slide: Slide, known: np.ndarray) -> np.ndarray:
    """Which of the `known` fingerprints, of unit length, show the slide's scan."""
    return (known @ unit_length(fingerprints(slide)).T).max(axis=1) > SAME_SCAN


def copies(slides: Sequence[Slide], others: Sequence[Slide]) -> Iterator[tuple[Slide, Slide]]:
    """Yield each pair of one of `slides` and one of `others` that show the same scan.

    Only slides of the same aspect ratio are read. Damaged ones are skipped.
    """
    sides = np.sort(np.reshape([other.size for other in others], (-1, 2)))
    known, is_read = np.zeros((len(others), LENGTH), np.float32), np.zeros(len(others), bool)
    position = {other: index for index, other in enumerate(others)}
    for slide in slides:
        short, long = sorted(slide.size)
        rounding = 2 / np.minimum(sides[:, 0], short)
        same_shape = np.abs(sides[:, 1] / sides[:, 0] * short / long - 1) <= rounding
        if slide in position:
            same_shape[position[slide]] = False
        for index in np.flatnonzero(same_shape & ~is_read).tolist():
            is_read[index] = True
            with suppress(DamagedSlideError):
                known[index] = unit_length(fingerprints(others[index])[0])
        if same_shape.any():
            with suppress(DamagedSlideError):
                matches = np.flatnonzero(same_shape & same_scans(slide, known))
                yield from ((slide, others[index]) for index in matches.tolist())
