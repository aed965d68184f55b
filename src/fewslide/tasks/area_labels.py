"""Class areas from an annotation file or a mask."""

import numpy as np
import shapely

from fewslide.annotations.completeness import complete_for_outlines
from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.labels import Labels
from fewslide.annotations.masks import read_mask
from fewslide.annotations.reading import MASK_SUFFIXES, read_drawing
from fewslide.annotations.shapes import owned_polygons
from fewslide.annotations.sorting import Annotation, sort_shapes
from fewslide.slides.rasters import UNLABELLED
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.base import note_skipped


def read_area_labels(row: Row, settings: Settings, notes: list[str]) -> Labels | None:
    assert row.annotations
    conventions = settings.conventions(settings.classes)
    if row.annotations.suffix.lower() in MASK_SUFFIXES:
        mask = read_mask(row.annotations, row.slide, conventions, row.corrected, notes, settings.fill_class)
        return Labels(mask) if mask else None
    drawing = read_drawing(row.annotations, row.slide, conventions, outlines=True)
    annotation = sort_shapes(drawing, row.slide, conventions, row.corrected)
    polygons, values = _in_painting_order(annotation, settings.classes)
    note_skipped(row, annotation.skipped, notes)
    notes += [f"{row.name}: {doubt}" for doubt in drawing.doubts]
    marked = polygons[values != UNLABELLED]
    if settings.fill_class:
        complete = complete_for_outlines(
            shapely.bounds(marked), annotation.regions, row.slide, annotation.complete, settings.complete
        )
        complete.explain(row.name, notes)
        if complete:
            unfilled = annotation.open_outlines
            painted = [UNLABELLED] * len(unfilled) + values.tolist()
            fill = settings.class_index(settings.fill_class)
            return Labels(complete.beneath(np.concatenate([unfilled, polygons]), painted, fill))
    return Labels(ShapeRaster(polygons, values.tolist())) if len(marked) else None


def _in_painting_order(annotation: Annotation, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The polygons and their values. Large ones come first, so that the inner of two nested ones wins."""
    polygons, owners = owned_polygons(annotation.geometries)
    annotation.skipped["are points or lines"] = len(annotation.geometries) - len(np.unique(owners))
    values = annotation.values[owners]
    kept = values == UNLABELLED
    kept[~kept] = annotation.without_copies(polygons[~kept], values[~kept], classes)
    polygons, values = polygons[kept], values[kept]
    order = np.lexsort((values, -shapely.area(shapely.polygons(shapely.get_exterior_ring(polygons)))))
    return polygons[order], values[order]
