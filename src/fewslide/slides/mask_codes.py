"""Counting the codes of a mask's pixels, and undoing smoothed edges between them.

A pixel's code is its value if it is grey or of one band, CLEAR, or COLOUR + 0xRRGGBB.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import cv2
import numpy as np

from fewslide.errors import InputError

CLEAR, COLOUR = -1, 1 << 24
MAX_CODES = 100_000
MAX_CLASSES = 32
"""The most classes in a mask. With more values that fill areas, it numbers objects."""
FEW = 8
"""The most stray values that may be small classes, rather than smoothing."""
REACH = 32
"""How far from an edge, in pixels, its smoothing is undone."""


def colour_name(code: int) -> str:
    """Return a code's colour as #rrggbb."""
    return f"#{code - COLOUR if code >= COLOUR else code * 0x010101:06x}"


@dataclass
class Histogram:
    """How many pixels of a mask have each code, and how they lie."""

    pixels: Counter[int] = field(default_factory=Counter)
    on_edges: Counter[int] = field(default_factory=Counter)
    """Those that touch another code."""
    on_slopes: Counter[int] = field(default_factory=Counter)
    """Those with both a lower and a higher code within three pixels."""

    @classmethod
    def of(cls, parts: Iterable[np.ndarray]) -> Histogram:
        """Count the codes of a mask's parts."""
        found = cls()
        for codes in parts:
            counts = _counts(codes)
            found.pixels.update(counts)
            if len(found.pixels) > MAX_CODES:
                raise InputError(
                    f"it has over {MAX_CODES:,} colours or values, so it is a picture, or a mask that was "
                    "smoothed. Export it with one colour for each class."
                )
            if len(counts) > 1:
                lowest, highest = _extremes(codes, 3)
                found.on_edges.update(_counts(codes[lowest != highest]))
            if len(counts) > 2:
                found.on_slopes.update(_counts(codes[_on_a_slope(codes, 7)]))
        return found

    @property
    def codes(self) -> set[int]:
        return set(self.pixels) - {CLEAR}

    def filling_areas(self) -> set[int]:
        """Return the codes that fill areas, as opposed to lines and specks."""
        return {
            code
            for code in self.codes
            if self.on_edges[code] <= 0.75 * self.pixels[code]
            and self.on_slopes[code] < 0.9 * self.pixels[code]
        }

    def before_smoothing(self) -> set[int]:
        """Return the codes that were drawn: all of them, unless the others are blends along their edges."""
        codes, filling = self.codes, self.filling_areas()
        is_grey = max(codes, default=0) < COLOUR
        drawn = filling | (codes & {0, 255, 65535}) if is_grey else filling
        if len(codes) > FEW and drawn in ({0}, {255}) and 128 <= max(codes) <= 255:
            drawn = {0, 255}  # Small objects were smoothed until none kept its value.
        stray = codes - drawn
        if not stray or not 2 <= len(drawn) <= MAX_CLASSES:
            return codes
        blends = self._grey_blends(stray) if is_grey else _colour_blends(stray, drawn)
        blended = self._total(blends)
        if len(stray) > FEW:
            is_picture = self._total(stray) > (0.6 if len(filling) > 1 else 0.2) * self.pixels.total()
            return codes if is_picture or blended < 0.5 * self._total(stray) else drawn
        # A few small values may be true classes, unless they line a good part of the edges.
        if max(stray) < MAX_CLASSES and blended < 0.15 * sum(self.on_edges[code] for code in drawn):
            return codes
        return codes - blends

    def _grey_blends(self, stray: set[int]) -> set[int]:
        share = 0.5 if len(stray) > FEW else 0.9
        return {code for code in stray if self.on_slopes[code] >= share * self.pixels[code]}

    def _total(self, codes: Iterable[int]) -> int:
        return sum(self.pixels[code] for code in codes)


def sharpened(codes: np.ndarray, drawn: Sequence[int]) -> np.ndarray:
    """Give each blended pixel the more similar of the two `drawn` codes that lie nearest to it."""
    is_colour = max(*drawn, int(codes.max())) >= COLOUR
    certain = np.isin(codes, drawn)
    if len(drawn) > 2 and not is_colour:  # A blend of two greys may equal a third.
        certain &= ~_on_a_slope(codes, 3)
    blended = ~certain & (codes != CLEAR)
    if not blended.any():
        return codes
    own, choices = codes[blended].astype(np.int64), np.array(drawn)
    if is_colour:
        difference = np.linalg.norm(_rgb(own)[:, None] - _rgb(choices), axis=2)
    else:
        difference = np.abs(own[:, None] - choices).astype(float)
    if len(drawn) > 2:
        elsewhere = ((~certain | (codes != code)).view(np.uint8) for code in drawn)
        away = np.stack([cv2.distanceTransform(each, cv2.DIST_C, 3)[blended] for each in elsewhere], axis=1)
        away = np.minimum(away, REACH)
        difference[away > np.sort(away, axis=1)[:, 1:2]] = np.inf
    result = codes.astype(np.int32)
    result[blended] = choices[difference.argmin(axis=1)]
    return result


def _colour_blends(stray: set[int], drawn: set[int]) -> set[int]:
    """Return the stray colours that are close to a mixture of two drawn ones."""
    codes = np.array(list(stray))
    colours, is_blend = _rgb(codes), np.zeros(len(codes), bool)
    for start, end in combinations(_rgb(np.array(list(drawn))), 2):
        share = np.clip((colours - start) @ (end - start) / np.square(end - start).sum(), 0, 1)
        is_blend |= np.linalg.norm(colours - start - share[:, None] * (end - start), axis=1) < 16
    return set(codes[is_blend].tolist())


def _rgb(codes: np.ndarray) -> np.ndarray:
    bands = codes[:, None] >> np.array([16, 8, 0]) & 255
    return np.where(codes[:, None] >= COLOUR, bands, codes[:, None]).astype(np.float32)


def _counts(codes: np.ndarray) -> dict[int, int]:
    """Count the pixels of each code. It goes by runs, of which a mask has far fewer than pixels."""
    codes = codes.ravel()
    if not codes.size:
        return {}
    starts = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))
    found, which = np.unique(codes[starts], return_inverse=True)
    counts = np.bincount(which, np.diff(starts, append=codes.size)).astype(np.int64)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


def _extremes(codes: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    values, square = (
        codes if codes.dtype == np.uint8 else codes.astype(float),
        np.ones((side, side), np.uint8),
    )
    return cv2.erode(values, square), cv2.dilate(values, square)


def _on_a_slope(codes: np.ndarray, side: int) -> np.ndarray:
    lowest, highest = _extremes(codes, side)
    return (lowest < codes) & (codes < highest) & (lowest != CLEAR)
