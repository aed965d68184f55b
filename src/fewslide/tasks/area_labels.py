"""Class areas from an annotation file or a mask."""

from pathlib import Path

import shapely

from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.labels import Labels
from fewslide.annotations.reading import MASK_SUFFIXES, UNCORRECTED, read_drawing, sort_shapes
from fewslide.annotations.shapes import polygons_of
from fewslide.errors import InputError
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, MaskFile
from fewslide.slides.readers import open_mask_file
from fewslide.slides.writers import PREDICTION_MARK
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.base import note_skipped


def read_area_labels(row: Row, settings: Settings, notes: list[str]) -> Labels | None:
    assert row.annotations
    if row.annotations.suffix.lower() in MASK_SUFFIXES:
        return _read_mask(row.annotations, row, len(settings.classes))
    drawing = read_drawing(row.annotations, row.slide, settings.classes)
    if drawing.complete:
        raise InputError("it holds boxes, but segmentation needs outlines (QuPath GeoJSON) or a mask.")
    annotation = sort_shapes(drawing, row.slide, settings.classes, settings.aliases, row.corrected)
    outlines = [(polygons_of(geometry), value) for geometry, value in annotation.shapes]
    annotation.skipped["are points or lines"] = sum(not len(parts) for parts, _ in outlines)
    note_skipped(row, annotation.skipped, notes)
    # Large shapes are painted first, so that the inner of two nested ones wins.
    painted = sorted(((part, value) for parts, value in outlines for part in parts), key=_largest_first)
    if settings.fill_class:
        fill = settings.class_index(settings.fill_class)
        painted[:0] = [(part, fill) for region in annotation.regions for part in polygons_of(region)]
    if all(value == UNLABELLED for _, value in painted):
        return None
    return Labels(ShapeRaster([part for part, _ in painted], [value for _, value in painted]))


def _largest_first(painted: tuple[shapely.Geometry, int]) -> tuple[float, int]:
    return -shapely.Polygon(painted[0].exterior).area, painted[1]


def _read_mask(path: Path, row: Row, classes: int) -> Labels | None:
    if PREDICTION_MARK in open_mask_file(path).description and not row.corrected:
        raise InputError(UNCORRECTED)
    mask = MaskFile.over(path, Window(0, 0, *row.slide.size))
    values = mask.values() - {UNLABELLED}
    if values and max(values) >= classes:
        raise InputError(
            f"it holds the value {max(values)}, but the study's classes are 0 to {classes - 1}, "
            f"with {UNLABELLED} for unlabelled pixels."
        )
    return Labels(mask) if values else None
