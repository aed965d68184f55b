"""Whether a slide's pixels are brightfield in colour, brightfield in grey, or dark like fluorescence."""

from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from fewslide.slides.damage import DamagedSlideError
from fewslide.slides.rasters import Area
from fewslide.slides.slide import Slide
from fewslide.slides.thumbnails import thumbnail
from fewslide.slides.tissue import OVERVIEW_MPP, tissue_pixels

Modality = Literal["colour", "grey", "dark"]
PREVIEW_SIDE = 512
DARKEST_BRIGHTFIELD = 40


class Preview(NamedTuple):
    tissue: Area
    modality: Modality | None
    """None for bare glass."""


def preview(slide: Slide) -> Preview:
    """Return a coarse tissue mask and the modality, from one thumbnail."""
    side = min(max(round(max(slide.size) * slide.mpp / OVERVIEW_MPP), 16), PREVIEW_SIDE)
    picture, scale = thumbnail(slide, side)
    tissue = tissue_pixels(picture, scale * slide.mpp)
    return Preview(Area(tissue, scale), _modality(picture, tissue))


def modality_of(slide: Slide) -> Modality | None:
    """Return the slide's modality, or None for bare glass. Damage is left for other readers to report."""
    with suppress(DamagedSlideError):
        return preview(slide).modality
    return None


def _modality(picture: np.ndarray, tissue: np.ndarray) -> Modality | None:
    darkest = picture.min(axis=2)
    is_lit = (darkest >= 100) & (picture.max(axis=2) >= 170)
    has_lit_field = is_lit.mean() >= 0.1  # A photograph through an eyepiece has one, with black round it.
    if (np.median(picture) < DARKEST_BRIGHTFIELD or np.median(darkest) < 16) and not has_lit_field:
        return "dark"
    if not tissue.any():
        return None
    is_tinted = np.ptp(picture[tissue], axis=1) > 2
    return "colour" if is_tinted.mean() > 0.01 else "grey"
