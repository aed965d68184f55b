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
"""How much tissue round a window the artefact screen needs, to compare the window with."""


def clean_tissue(
    view: View, settings: Settings, grandqc: Path | None, places: Sequence[Window] | None
) -> Raster:
    """Return the slide's tissue without its artefacts. If `places` are given, only they are screened."""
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
