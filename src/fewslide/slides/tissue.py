"""Tissue detection for any stain, pale tissue and fat included. docs/tissue.md gives the rules."""

import threading

import cv2
import numpy as np
import scipy  # It loads each of its packages on first use.
from cachetools import LRUCache, cached

from fewslide.slides.glass import GLASS, Balanced, balance
from fewslide.slides.marks import Marks
from fewslide.slides.morphology import Components, closed, dilated, local_range, opened, without_small
from fewslide.slides.rasters import Area
from fewslide.slides.slide import Slide

OVERVIEW_MPP = 4.0
OVERVIEW_SIDE = 4096
GAP_UM = 120
"""Gaps narrower than this are closed. It spans a fat cell, whose walls are all that is stained."""
HOLE_MM2 = 0.1
SPECK_MM2 = 0.005
SECTION_MM2 = 0.02, 1.0
"""A smaller piece than the first is never a section, and a larger one than the second always is."""
DUST_MM2 = 0.0002
"""Smaller specks are removed before gaps are closed, which would join them into islands."""
CLEFT_UM = 20
"""Narrower spaces lie between cells and fibres, and are part of the tissue."""
LONGEST_CELL_UM = 170
WALL_UM = 20
"""The walls of fat cells are thinner than this."""
SHORTEST_WALL_UM = 45
WALLS_BLUR_MPP = 9
"""At a coarser resolution, the walls of fat cells blur into a faint tint."""
FLARE, FLARE_UM = 0.15, 600
"""Stray light tints a clear space by up to this share of the depth of the stain this far round it."""


def _darker_than_glass(balanced: Balanced, mpp: float) -> np.ndarray:
    """Pixels that absorb some light, other than smooth grey shadows."""
    picture, noise = balanced.picture, balanced.noise
    red, green, blue = cv2.split(picture)
    darkest = cv2.min(cv2.min(red, green), blue)
    wall = (green < GLASS - max(6, round(4 * noise))) & (cv2.subtract(cv2.max(red, blue), green) > 3)
    red, green, blue = (cv2.blur(channel, (3, 3)) for channel in (red, green, blue))
    least, most = cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)
    dark = (least < GLASS - max(9, round(1.5 * noise))) & (darkest < GLASS - 5)
    dark |= darkest < GLASS - max(12, round(5 * noise))
    colour = cv2.subtract(most, least)
    is_flat = dilated(dark & (local_range(green) <= round(3 + 2 * noise)), 2)
    shadow = (colour <= round(2 + 0.8 * noise)) & ((least > 215) | (is_flat & (least > 165)))
    dark &= ~shadow

    # Fat at a coarse resolution and faded tissue are barely darker than glass, but have a stain's hue.
    hue = cv2.subtract(cv2.max(red, blue), green)
    least_hue = (2 if mpp > WALLS_BLUR_MPP else 4) + int(noise / 2)
    faint = (hue > least_hue) & (green < GLASS - least_hue - 1) & ~dark
    return dark | wall | opened(faint, 6)


def _flare(balanced: Balanced, mpp: float) -> np.ndarray:
    """Return the clear spaces that are tinted only by stray light from the stain round them."""
    green = cv2.blur(cv2.extractChannel(balanced.picture, 1), (3, 3))
    depth = GLASS - np.minimum(green, GLASS)
    tint = cv2.convertScaleAbs(cv2.blur(depth, (max(round(FLARE_UM / mpp), 1),) * 2), alpha=FLARE)
    is_faint = depth < tint
    return is_faint & dilated(is_faint & (local_range(green) <= round(5 + 2 * balanced.noise)), 3)


def _halo(balanced: Balanced, tissue: np.ndarray) -> np.ndarray:
    """Return the glass at the tissue's edge that blur and compression have tinted."""
    depth = GLASS - np.minimum(cv2.cvtColor(balanced.picture, cv2.COLOR_RGB2GRAY), GLASS)
    return dilated(~tissue, 2) & (depth < cv2.dilate(depth, np.ones((5, 5), np.uint8)) // 5)


def _outline(picture: np.ndarray, mpp: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the tissue with its gaps and small holes closed, and the stained pixels within it."""
    pixel_mm2 = (mpp / 1000) ** 2
    balanced = balance(picture)
    marks, dark = Marks(balanced, mpp), _darker_than_glass(balanced, mpp)
    ink = marks.pen(dark)
    dark &= ~ink
    is_close_up = dark.size * pixel_mm2 < HOLE_MM2  # Its specks are single cells, as in a smear.
    solid = dark
    if not is_close_up:
        pieces = Components(dark)
        solid = pieces.where((pieces.area * pixel_mm2 >= DUST_MM2) & ~marks.is_dirt(pieces))
    tissue = closed(solid, GAP_UM / mpp)
    tissue &= ~marks.lines(solid, tissue)
    tissue &= ~_halo(balanced, tissue)
    if not is_close_up:
        tissue = without_small(tissue, SPECK_MM2 / pixel_mm2)
    if ink.any():
        hidden = marks.under_pen(ink, tissue)
        tissue, dark = tissue & ~ink | hidden, dark | hidden
    tissue = ~without_small(~tissue, HOLE_MM2 / pixel_mm2)
    return tissue, dark & tissue & ~_flare(balanced, mpp)


def _bare_glass(dark: np.ndarray, mpp: float) -> np.ndarray:
    """Clear spaces that are longer than any fat cell, and do not lie among thin walls."""
    pixel_mm2 = (mpp / 1000) ** 2
    dark = without_small(dark, DUST_MM2 / pixel_mm2)
    spaces = Components(opened(~dark, CLEFT_UM / mpp - 1))
    bare = spaces.where(spaces.length() * mpp > LONGEST_CELL_UM)
    thin = Components(dark & ~dilated(opened(dark, WALL_UM / mpp), WALL_UM / mpp / 2))
    walls = thin.where(thin.length() * mpp > SHORTEST_WALL_UM)  # Loose cells and frayed edges are shorter.
    fat = opened(closed(walls, GAP_UM / mpp), GAP_UM / mpp / 2)
    fat = ~without_small(~fat, HOLE_MM2 / pixel_mm2)  # Where walls have burst.
    return bare & ~fat


def tissue_pixels(picture: np.ndarray, mpp: float) -> np.ndarray:
    """The pieces of tissue in an RGB picture, with their gaps and small holes closed."""
    return _outline(picture, mpp)[0]


def stained_pixels(picture: np.ndarray, mpp: float) -> np.ndarray:
    """`tissue_pixels` without the bare glass in tears, clefts and large lumens."""
    tissue, dark = _outline(picture, mpp)
    return tissue & ~_bare_glass(dark, mpp)


@cached(LRUCache(1 << 28, getsizeof=lambda areas: 2 * areas[0].pixels.nbytes), lock=threading.Lock())
def _read_outline(slide: Slide, enabled: bool) -> tuple[Area, Area]:
    view = slide.overview(max(OVERVIEW_MPP, slide.mpp), OVERVIEW_SIDE)
    if enabled:
        tissue, dark = _outline(view.read_whole(), view.mpp)
    else:
        tissue = dark = np.ones(view.size[::-1], bool)
    return Area(tissue, view.scale), Area(dark, view.scale)


def find_tissue(slide: Slide, enabled: bool) -> Area:
    """The slide's pieces of tissue, with their gaps and small holes closed. All of it if not `enabled`."""
    return _read_outline(slide, enabled)[0]


@cached(LRUCache(1 << 27, getsizeof=lambda area: area.pixels.nbytes), lock=threading.Lock())
def find_stained(slide: Slide, enabled: bool) -> Area:
    """The area to which a segmenter may give a class: `find_tissue` without the bare glass inside it."""
    tissue, dark = _read_outline(slide, enabled)
    return Area(tissue.pixels & ~_bare_glass(dark.pixels, dark.scale * slide.mpp), tissue.scale)


def find_sections(tissue: Area) -> np.ndarray:
    """For each pixel of `tissue`, the number of the nearest separate piece: from 1, in reading order."""
    pieces, count = scipy.ndimage.label(tissue.pixels, np.ones((3, 3)))
    if count < 2:
        return np.ones(pieces.shape, np.int32)
    nearest = scipy.ndimage.distance_transform_edt(pieces == 0, return_distances=False, return_indices=True)
    return pieces[tuple(nearest)]


def without_specks(sections: np.ndarray, tissue: Area, slide_mpp: float) -> np.ndarray:
    """The numbers of the `sections` that have a tenth of the largest one's area, within SECTION_MM2."""
    mm2 = np.bincount(sections[tissue.pixels], minlength=1) * (tissue.scale * slide_mpp / 1000) ** 2
    return np.flatnonzero(mm2 >= np.clip(mm2.max() / 10, *SECTION_MM2))
