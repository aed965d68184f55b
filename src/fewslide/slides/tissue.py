"""Where the tissue is, for any stain, pale tissue and fat included."""

import threading

import cv2
import numpy as np
from cachetools import LRUCache, cached
from scipy import ndimage

from fewslide.slides.rasters import Area
from fewslide.slides.slide import Slide

OVERVIEW_MPP = 4.0
OVERVIEW_SIDE = 4096
GAP_UM = 120
"""Gaps narrower than this are closed. It spans a fat cell, whose walls are all that is stained."""
STROKE_UM = 100
HOLE_MM2 = 0.1
SPECK_MM2 = 0.005
DUST_MM2 = 0.0002
"""Removed before gaps are closed, which would join dust into islands."""


def disc(diameter_px: float) -> np.ndarray:
    side = max(round(diameter_px / 2), 1) * 2 + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def _contrast(picture: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    return cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))


def _ink_on_glass(picture: np.ndarray, mpp: float) -> np.ndarray:
    """Broad strokes of green, blue or black with no texture under them, as 1. Stains are never that even."""
    red, green, blue = cv2.split(picture)
    inky = ((red < 120) & (cv2.subtract(green, red) > 15)) | (cv2.max(cv2.max(red, green), blue) < 70)
    strokes = cv2.morphologyEx(
        (inky & (_contrast(picture) < 16)).view(np.uint8), cv2.MORPH_OPEN, disc(STROKE_UM / mpp)
    )
    return cv2.dilate(strokes, disc(STROKE_UM / mpp)) if strokes.any() else strokes


def glass_colour(picture: np.ndarray) -> np.ndarray:
    """The colour of empty glass: that of bright, grey, flat pixels, or white if there are too few."""
    sample, flat = picture[::4, ::4], _contrast(picture)[::4, ::4] < 8
    darkest = sample.min(axis=2)
    glass = flat & (darkest > 170) & (sample.max(axis=2) - darkest < 25)
    scanned = glass & (darkest < 255)  # Pure white is also what unscanned areas read as.
    for candidates in (scanned, glass):
        if candidates.mean() > 0.02:
            return np.median(sample[candidates], axis=0)
    return np.full(3, 255.0)


def tissue_pixels(picture: np.ndarray, mpp: float) -> np.ndarray:
    """Pixels darker than the glass in some channel, with the gaps and small holes between them."""
    glass = glass_colour(picture)
    stained = cv2.inRange(cv2.blur(picture, (3, 3)), glass - 10, np.full(3, 255.0)) == 0
    unscanned = cv2.inRange(picture, np.zeros(3), np.full(3, 12.0))  # Some converters leave these black.
    stained &= (cv2.dilate(unscanned, np.ones((5, 5), np.uint8)) | _ink_on_glass(picture, mpp)) == 0
    mm2 = (mpp / 1000) ** 2
    stained = _without_small(stained, DUST_MM2 / mm2)
    gap = disc(GAP_UM / mpp)
    pad = len(gap)  # Without it, glass between the tissue and the image's edge would be closed too.
    closed = cv2.morphologyEx(np.pad(stained.view(np.uint8), pad, mode="edge"), cv2.MORPH_CLOSE, gap)
    closed = closed[pad:-pad, pad:-pad].astype(bool)
    filled = ~_without_small(~closed, HOLE_MM2 / mm2)
    trimmed = cv2.erode(filled.view(np.uint8), np.ones((3, 3), np.uint8))  # The pixel that blurring added.
    return _without_small(trimmed.astype(bool), SPECK_MM2 / mm2)


def _without_small(mask: np.ndarray, min_pixels: float) -> np.ndarray:
    """Drop small pieces, but none at the edge: the image may be a field cut from something larger."""
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    keep = stats[:, cv2.CC_STAT_AREA] >= min_pixels
    keep[np.concatenate([pieces[0], pieces[-1], pieces[:, 0], pieces[:, -1]])] = True
    keep[0] = False
    return keep[pieces]


@cached(LRUCache(1 << 28, getsizeof=lambda area: area.pixels.nbytes), lock=threading.Lock())
def find_tissue(slide: Slide, enabled: bool) -> Area:
    """The slide's tissue or, when not `enabled`, all of it."""
    view = slide.overview(OVERVIEW_MPP, OVERVIEW_SIDE)
    if not enabled:
        return Area(np.ones(view.size[::-1], bool), view.scale)
    return Area(tissue_pixels(view.read(view.whole), view.mpp), view.scale)


def find_stained(slide: Slide, enabled: bool) -> Area:
    """The part of `find_tissue` to which a segmenter may give a class."""
    return find_tissue(slide, enabled)


def find_sections(tissue: Area) -> np.ndarray:
    """For each pixel of `tissue`, the number of the nearest separate piece: from 1, in reading order."""
    pieces, count = ndimage.label(tissue.pixels, np.ones((3, 3)))
    if count < 2:
        return np.ones(pieces.shape, np.int32)
    nearest = ndimage.distance_transform_edt(pieces == 0, return_distances=False, return_indices=True)
    return pieces[tuple(nearest)]
