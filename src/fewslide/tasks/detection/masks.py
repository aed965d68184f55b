"""Objects from a class mask, in which 0 is no object and 1 is the study's first class."""

from dataclasses import dataclass, replace

import numpy as np
import shapely

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.convert import Overlay, ShapeRaster
from fewslide.annotations.labels import Boxes, Labels
from fewslide.annotations.mask_values import numbered_aliases
from fewslide.annotations.masks import read_mask
from fewslide.annotations.radii import radii_of
from fewslide.annotations.tracing import trace
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.samples import note_skipped

NO_OBJECT = "(no object)"
SPECK_SHARE = 0.05
"""A part smaller than this share of an object is a crumb that a brush or a wand has left."""
_TOUCHING = "Each connected area of a mask is one object, so objects of one class that touch count as one."


def mask_conventions(settings: Settings) -> Conventions:
    conventions = settings.conventions([NO_OBJECT, *settings.classes])
    if numbered_aliases(conventions):
        return replace(conventions, aliases={"0": NO_OBJECT, **conventions.aliases})
    return conventions


def read_objects(row: Row, settings: Settings, notes: list[str]) -> Labels | None:
    assert row.annotations
    mask = read_mask(row.annotations, row.slide, mask_conventions(settings), row.corrected, notes, NO_OBJECT)
    if mask is None:
        return None
    parts = []
    for index, polygons in trace(_ObjectClasses(mask), row.slide.at(settings.mpp)).items():
        areas = shapely.area(polygons)
        usual = np.sort(areas)[np.searchsorted(np.sort(areas).cumsum(), areas.sum() / 4)]
        kept = polygons[areas >= SPECK_SHARE * usual]
        note_skipped(row, {"are specks": len(polygons) - len(kept)}, notes)
        parts.append(
            Boxes(shapely.bounds(kept), np.full(len(kept), index), np.ones(len(kept)), radii_of(kept))
        )
    if _TOUCHING not in notes:
        notes.append(_TOUCHING)
    return Labels(Overlay(ShapeRaster([], []), mask, 0), Boxes.joined(parts))


@dataclass(frozen=True)
class _ObjectClasses:
    """The index of the class where a mask has an object, and UNLABELLED elsewhere."""

    mask: Raster

    def read(self, scale: float, window: Window) -> np.ndarray:
        values = self.mask.read(scale, window)
        return np.where((values == 0) | (values == UNLABELLED), np.uint8(UNLABELLED), values - 1)

    def touches(self, bounds: Bounds) -> bool:
        return self.mask.touches(bounds)
