"""Whether a slide's pixels are brightfield in colour, brightfield in grey, or dark like fluorescence."""

from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from fewslide.slides.damage import DamagedSlideError
from fewslide.slides.morphology import channel_extremes, local_range
from fewslide.slides.rasters import Area
from fewslide.slides.slide import Slide
from fewslide.slides.thumbnails import Thumbnail, thumbnail
from fewslide.slides.tissue import OVERVIEW_MPP, tissue_pixels

Modality = Literal["colour", "grey", "dark"]
PREVIEW_SIDE = 512
DARKEST_BRIGHTFIELD = 40
STAIN_TINT, STAIN_CONTRAST = 15, 25
"""Glass may be as tinted as this, but varies less from pixel to pixel."""


class Preview(NamedTuple):
    tissue: Area
    modality: Modality | None
    """None for bare glass."""


def preview(slide: Slide) -> Preview:
    """Return a coarse tissue mask and the modality, from one thumbnail."""
    picture, scale = _thumbnail(slide)
    tissue = tissue_pixels(picture, scale * slide.mpp)
    return Preview(Area(tissue, scale), _evident_modality(picture) or _modality_of_tissue(picture, tissue))


def modality_of(slide: Slide) -> Modality | None:
    """Return the slide's modality, or None for bare glass. Damage is left for other readers to report."""
    with suppress(DamagedSlideError):
        return _modality_of(slide)
    return None


@lru_cache(maxsize=1 << 14)
def _modality_of(slide: Slide) -> Modality | None:
    picture, scale = _thumbnail(slide)
    if evident := _evident_modality(picture):
        return evident
    return _modality_of_tissue(picture, tissue_pixels(picture, scale * slide.mpp))


def _thumbnail(slide: Slide) -> Thumbnail:
    return thumbnail(slide, min(max(round(max(slide.size) * slide.mpp / OVERVIEW_MPP), 16), PREVIEW_SIDE))


def _evident_modality(picture: np.ndarray) -> Modality | None:
    """Return the modality, or None if it cannot be told without finding the tissue."""
    darkest, brightest = channel_extremes(picture)
    is_lit = (darkest >= 100) & (brightest >= 170)
    has_lit_field = is_lit.mean() >= 0.1  # A photograph through an eyepiece has one, with black round it.
    if not has_lit_field and (np.median(picture) < DARKEST_BRIGHTFIELD or np.median(darkest) < 16):
        return "dark"
    is_stained = (brightest - darkest > STAIN_TINT) & (local_range(darkest) > STAIN_CONTRAST)
    return "colour" if is_stained.mean() > 0.3 else None


def _modality_of_tissue(picture: np.ndarray, tissue: np.ndarray) -> Modality | None:
    if not tissue.any():
        return None
    darkest, brightest = channel_extremes(picture)
    return "colour" if (brightest - darkest > 2)[tissue].mean() > 0.01 else "grey"
