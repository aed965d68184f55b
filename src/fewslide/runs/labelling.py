"""Where on a slide a teacher gives labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fewslide.slides.artefacts import read_grandqc, screen_artefacts
from fewslide.slides.grid import Window
from fewslide.slides.rasters import Area, Raster, Without
from fewslide.slides.slide import View
from fewslide.slides.tissue import find_tissue
from fewslide.study.settings import Settings

SURROUNDINGS_UM = 1000
"""The screen for artefacts compares a place with the tissue round it."""


def clean_tissue(
    view: View, settings: Settings, grandqc: Path | None, places: Sequence[Window] | None
) -> Raster:
    """Tissue, away from artefacts. Only `places`, if given, are screened."""
    tissue = find_tissue(view.slide, settings.tissue)
    if grandqc:
        return Without(tissue, read_grandqc(grandqc, view.slide))
    if settings.pseudo.artefacts:
        return Without(
            tissue, screen_artefacts(view.slide, _near(tissue, view, places) if places else tissue)
        )
    return tissue


def _near(tissue: Area, view: View, places: Sequence[Window]) -> Area:
    near, reach = np.zeros_like(tissue.pixels), SURROUNDINGS_UM / view.slide.mpp * np.array([-1, -1, 1, 1])
    for place in places:
        left, top, right, bottom = ((place.level0(view.scale) + reach) / tissue.scale).clip(0).astype(int)
        near[top:bottom, left:right] = True
    return Area(tissue.pixels & near, tissue.scale)
