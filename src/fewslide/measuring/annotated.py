"""A study's own annotations as a source to measure. Reading them needs the task, and so loads PyTorch."""

from dataclasses import dataclass, replace

import numpy as np

from fewslide.annotations.completeness import CompleteArea
from fewslide.annotations.labels import Boxes
from fewslide.errors import located
from fewslide.measuring.layers import Gap, Layer, Objects
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Area, Raster
from fewslide.slides.slide import Slide
from fewslide.slides.tissue import find_sections, find_stained, find_tissue
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks import TASKS

DENSE = 0.8
"""Labels that say nothing of being complete count as that if they cover this share of the tissue."""


class Annotations:
    name = maker = "annotations"

    def __init__(self, settings: Settings) -> None:
        self._settings, self._task = settings, TASKS[settings.task]
        self.classes, self.has_objects = settings.classes, self._task.labels.HAS_OBJECTS

    def layer(self, row: Row) -> Layer:
        settings, slide, notes = self._settings, row.slide, list[str]()
        with located(row.annotations):
            labels = self._task.labels.read_labels(row, settings, notes) if row.annotations else None
        if labels is None:
            raise Gap("it has no annotations.")
        notes = [note.removeprefix(f"{row.name}: ") for note in notes]
        stated = settings.complete if row.complete is None else row.complete
        limit = _as_limit(labels.complete, slide) if labels.complete else None
        if not limit and (labels.complete is not None or stated is False):
            raise Gap(
                "no part of it is known to be fully annotated. Draw Region* boxes round the parts that are, "
                "or put yes under complete in its row."
            )
        scale, least_cover = slide.at(settings.mpp).scale, 0 if limit or stated else DENSE
        if self.has_objects:
            objects, pieces = self._objects(labels.boxes, slide.mpp), find_tissue(slide, settings.tissue)
            searched = _OnTissue(labels.area, 0, pieces)
            return Layer(searched, scale, objects, limit, None, least_cover, pieces, notes=notes)
        classes = labels.dense_area
        stained = find_stained(slide, settings.tissue) if settings.fill_class or least_cover else None
        if stained and settings.fill_class:
            classes = _OnTissue(classes, settings.class_index(settings.fill_class), stained)
        return Layer(classes, scale, None, limit, None, least_cover, stained, notes=notes)

    def _objects(self, boxes: Boxes, mpp: float) -> Objects:
        objects = Objects.of(boxes.polygons, boxes.classes)
        side = (self._settings.point_size_um or np.nan) / mpp
        points = np.isnan(objects.areas) & np.isclose(boxes.sizes, side).any(axis=1)
        objects.xyxy[points] = np.tile(objects.centres[points], 2)  # Their size is a setting.
        return objects


def _as_limit(complete: CompleteArea, slide: Slide) -> Raster:
    """Return the area with the glass round its pieces, since a mark may lie just off the tissue."""
    if pieces := complete.pieces:
        sections = find_sections(find_tissue(slide, True))
        complete = replace(
            complete, pieces=Area(np.isin(sections, np.unique(sections[pieces.pixels])), pieces.scale)
        )
    return complete.beneath(np.zeros(0, object), [], 0)


@dataclass(frozen=True)
class _OnTissue:
    """Labels without the bare glass that the value `fill` covers, as a prediction has them."""

    classes: Raster
    fill: int
    tissue: Raster

    def read(self, scale: float, window: Window) -> np.ndarray:
        values = self.classes.read(scale, window)
        is_glass = (values == self.fill) & (self.tissue.read(scale, window) == UNLABELLED)
        return np.where(is_glass, np.uint8(UNLABELLED), values)

    def touches(self, bounds: Bounds) -> bool:
        return self.classes.touches(bounds)
