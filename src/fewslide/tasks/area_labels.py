"""Class areas from an annotation file or a mask."""

import numpy as np
import shapely

from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.labels import Labels
from fewslide.annotations.masks import read_mask
from fewslide.annotations.reading import MASK_SUFFIXES, read_drawing
from fewslide.annotations.shapes import owned_polygons, polygons_of
from fewslide.annotations.sorting import sort_shapes
from fewslide.slides.rasters import UNLABELLED
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.base import note_skipped


def read_area_labels(row: Row, settings: Settings, notes: list[str]) -> Labels | None:
    assert row.annotations
    conventions = settings.conventions(settings.classes)
    if row.annotations.suffix.lower() in MASK_SUFFIXES:
        mask = read_mask(row.annotations, row.slide, conventions, row.corrected, notes)
        return Labels(mask) if mask else None
    drawing = read_drawing(row.annotations, row.slide, conventions, outlines=True)
    annotation = sort_shapes(drawing, row.slide, conventions, row.corrected)
    polygons, owners = owned_polygons(annotation.geometries)
    annotation.skipped["are points or lines"] = len(annotation.geometries) - len(np.unique(owners))
    note_skipped(row, annotation.skipped, notes)
    notes += [f"{row.name}: {doubt}" for doubt in drawing.doubts]
    # Large shapes are painted first, so that the inner of two nested ones wins.
    areas, values = (
        shapely.area(shapely.polygons(shapely.get_exterior_ring(polygons))),
        annotation.values[owners],
    )
    order = np.lexsort((values, -areas))
    polygons, values = polygons[order], values[order].tolist()
    if settings.fill_class:
        regions = polygons_of(
            shapely.box(0, 0, *row.slide.size) if annotation.complete else annotation.regions
        )
        polygons = np.concatenate([regions, polygons])
        values[:0] = [settings.class_index(settings.fill_class)] * len(regions)
    if all(value == UNLABELLED for value in values):
        return None
    return Labels(ShapeRaster(polygons, values))
