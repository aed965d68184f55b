"""Telling pen, dust, coverslip edges and bubble rims from tissue, in a white-balanced picture."""

import cv2
import numpy as np

from fewslide.slides.glass import GLASS, Balanced
from fewslide.slides.morphology import (
    Components,
    closed,
    dilated,
    distance_to,
    eroded,
    local_range,
    opened,
    outline,
    without_small,
)

DENSITY = 64
"""Optical densities are held as uint8, in which this stands for 1 (natural logarithm)."""
_TO_DENSITY = (DENSITY * np.log(GLASS / np.arange(256).clip(5, GLASS))).round().astype(np.uint8)
DEEP = 0.35
"""An optical density above that of faded tissue, mucin and a weak counterstain."""
ELONGATION = 7
"""A stroke or a line is at least this many times as long as it is wide."""
SMALLEST_INK_MM2 = 0.0025
CELLS_MM2 = 0.1
"""Smaller holes in a smooth area are cells or lumens. Their outlines do not make it long."""
BROADEST_PEN_UM = 1500
DIRT_MM2, DIRT_PX = 0.02, 150
LINE_UM, LINE_PX = 140, 12
"""The greatest width of a coverslip's edge, a bubble's rim or a fine pen: whichever of the two is more."""


class Marks:
    """Finds what is darker than the glass but is no tissue."""

    def __init__(self, balanced: Balanced, mpp: float) -> None:
        self._noise, self._mpp, self._pixel_mm2 = balanced.noise, mpp, (mpp / 1000) ** 2
        self._density = cv2.LUT(balanced.picture, _TO_DENSITY)
        self._depth = GLASS - np.minimum(cv2.cvtColor(balanced.picture, cv2.COLOR_RGB2GRAY), GLASS)

    def pen(self, dark: np.ndarray) -> np.ndarray:
        """The dark pixels that are ink. Ink lacks the grain that cells give to tissue of any stain."""
        soft = cv2.blur(self._depth, (5, 5))
        # A median follows a stroke's edge, so only grain differs from it. In tenths of a grey level.
        grain = cv2.convertScaleAbs(cv2.absdiff(self._depth, cv2.medianBlur(self._depth, 3)), alpha=10)
        allowed = cv2.convertScaleAbs(soft, alpha=0.06, beta=5 + 6 * self._noise)
        smooth = dark & (cv2.blur(grain, (7, 7)) <= allowed)
        inside = eroded(smooth, 4)
        if not inside.any():
            return inside

        pieces = Components(smooth)
        edge = outline(smooth)
        perimeter, core = pieces.count(edge), pieces.count(inside)
        on_glass = pieces.count(edge & dilated(~dark, 4)) / np.maximum(perimeter, 1)
        even = local_range(soft) <= cv2.convertScaleAbs(soft, alpha=0.05, beta=0.5)
        is_even = pieces.count(inside & even) >= 0.6 * core
        density = pieces.mean(self._density) / DENSITY
        is_deep, is_pink = density.max(axis=0) > DEEP, np.maximum(density[0], density[2]) < 0.7 * density[1]
        # The more a colour is like a stain's, the more it takes to call it ink.
        filled = ~without_small(~smooth, CELLS_MM2 / self._pixel_mm2)
        is_long = _is_long(pieces.area, pieces.count(outline(filled)))
        is_eosin = is_pink & (density[1] < 1)  # A smooth rim of it, such as a capsule, is half on glass.
        is_ink = (
            (is_deep & _is_unlike_stain(density) & (on_glass > 0.25))
            | (
                is_deep
                & is_long
                & (is_even | _is_red_or_blue(density))
                & (on_glass > np.where(is_eosin, 0.7, 0.4))
            )
            | (is_deep & is_even & _is_red_or_blue(density) & (on_glass > 0.7))
            | ((is_deep | is_long) & is_even & ~is_pink & (on_glass > 0.85))
        )
        ink = pieces.where(is_ink & (core > 0) & (pieces.area * self._pixel_mm2 > SMALLEST_INK_MM2))
        if not ink.any():
            return ink
        rim = dark & dilated(ink, 6) & ~opened(dark & ~ink, 7)  # Which has some grain.
        return ink | rim

    def under_pen(self, ink: np.ndarray, tissue: np.ndarray) -> np.ndarray:
        """The ink that has tissue on both sides."""
        between = ink & closed(tissue, BROADEST_PEN_UM / self._mpp)
        if not between.any():
            return between
        return between & (distance_to(tissue) < distance_to(opened(~tissue & ~ink, 4)))

    def is_dirt(self, pieces: Components) -> np.ndarray:
        """For each piece, whether it is a dark speck that has no stain's colour, or a grey thread."""
        is_small = pieces.area < max(DIRT_MM2 / self._pixel_mm2, DIRT_PX)
        is_thin = pieces.count(eroded(pieces.mask, 4)) < 0.1 * pieces.area
        density = pieces.mean(self._density, pieces.where(is_small | is_thin)) / DENSITY
        is_dark = density[1] > 0.15
        return (_is_grey(density) & (is_dark | is_small)) | (_is_unlike_stain(density) & is_dark & is_small)

    def lines(self, dark: np.ndarray, joined: np.ndarray) -> np.ndarray:
        """Return the long, narrow parts of `joined` that are grey or evenly dark.

        `joined` is `dark` with its gaps closed, so that the walls of fat cells are not narrow.
        """
        pieces = Components(joined & ~dilated(opened(joined, max(LINE_UM / self._mpp, LINE_PX)), 1))
        perimeter = pieces.count(outline(joined))
        is_long = _is_long(pieces.area, perimeter)
        if not is_long.any():
            return np.zeros_like(joined)
        peak = cv2.dilate(self._depth, np.ones((9, 9), np.uint8))
        wavering = pieces.mean(local_range(peak), dark) / np.maximum(pieces.mean(peak, dark), 1)
        density = pieces.mean(self._density, dark) / DENSITY
        is_fine = (2 * pieces.area < LINE_PX * perimeter) & (density.max(axis=0) > DEEP)
        allowed = np.where(is_fine & (_is_unlike_stain(density) | _is_red_or_blue(density)), 0.1, 0.04)
        return pieces.where(is_long & (_is_grey(density) | (wavering < allowed)))


def _is_long(area: np.ndarray, perimeter: np.ndarray) -> np.ndarray:
    """Whether shapes have more outline for their area than a rectangle of ELONGATION has."""
    return perimeter**2 * ELONGATION > 4 * (ELONGATION + 1) ** 2 * area


def _is_grey(density: np.ndarray) -> np.ndarray:
    return density.min(axis=0) > 0.8 * density.max(axis=0)


def _is_red_or_blue(density: np.ndarray) -> np.ndarray:
    """Whether optical densities are those of red or blue pen, which blood and haematoxylin come close to."""
    red, green, blue = density
    return ((red < 0.3 * green) & (blue > 0.7 * green)) | ((red > green) & (blue < 0.5 * green))


def _is_unlike_stain(density: np.ndarray) -> np.ndarray:
    """Whether optical densities, (3, N), are those of grey, black, green, orange or a pure blue."""
    red, green, blue = density
    is_blue = (red > 1.3 * green) | (red > np.maximum(green, 1.2))
    return _is_grey(density) | is_blue | (np.minimum(red, blue) > green) | (blue > 2 * green)
