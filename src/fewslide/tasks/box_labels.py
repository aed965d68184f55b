"""Boxes from an annotation file, and the area in which an unboxed place counts as negative."""

import cv2
import numpy as np
import shapely

from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.labels import Boxes, Labels
from fewslide.annotations.reading import MASK_SUFFIXES, read_drawing
from fewslide.annotations.shapes import parts_of, polygons_of
from fewslide.annotations.sorting import Annotation, sort_shapes
from fewslide.errors import InputError
from fewslide.slides.rasters import UNLABELLED, Area, Raster, Without
from fewslide.slides.slide import Slide
from fewslide.slides.tissue import find_sections, find_tissue
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.base import note_skipped
from fewslide.tasks.box_stitching import pixel_at_centres

SPECK_SHARE = 0.05
"""QuPath's brush and wand leave crumbs of an outline, which are not objects."""


def read_box_labels(row: Row, settings: Settings, notes: list[str]) -> Labels | None:
    assert row.annotations
    if row.annotations.suffix.lower() in MASK_SUFFIXES:
        raise InputError(
            'it is a mask, but detection needs boxes, outlines or points. Is the task "segment"?'
        )
    slide, conventions = row.slide, settings.conventions(settings.classes)
    drawing = read_drawing(row.annotations, slide, conventions)
    annotation = sort_shapes(drawing, slide, conventions, row.corrected)
    boxes = _boxes(annotation, slide, settings.point_size_um)
    note_skipped(row, annotation.skipped, notes)
    notes += [f"{row.name}: {doubt}" for doubt in drawing.doubts]
    ignored = list(annotation.geometries[annotation.values == UNLABELLED])

    area: Raster
    if annotation.complete:
        area = _everywhere_in([shapely.box(0, 0, *slide.size)])
    elif len(annotation.regions):
        area = _everywhere_in([*annotation.regions, *shapely.box(*boxes.xyxy.T)])
    elif len(boxes):
        area = _sections_holding(boxes, slide)
    else:
        return None
    if ignored:
        area = Without(area, _everywhere_in(ignored))
        hidden = shapely.STRtree(shapely.points(boxes.centres)).query(
            polygons_of(np.array(ignored)), "contains"
        )[1]
        boxes = boxes[np.setdiff1d(np.arange(len(boxes)), hidden)]
    return Labels(area, boxes)


def _everywhere_in(geometries: list[shapely.Geometry]) -> ShapeRaster:
    polygons = polygons_of(np.array(geometries, dtype=object))
    return ShapeRaster(polygons, [0] * len(polygons))


def _boxes(annotation: Annotation, slide: Slide, point_size_um: float | None) -> Boxes:
    """An outline gives its box, and a point a box of the stated size. Each part of a shape is one object."""
    objects = np.flatnonzero(annotation.values != UNLABELLED)
    parts, owners = parts_of(annotation.geometries[objects])
    xyxy, dimensions = shapely.bounds(parts).reshape(-1, 4), shapely.get_dimensions(parts)
    if (dimensions == 0).any():
        if point_size_um is None:
            raise InputError(
                "it marks objects with points. Set point_size_um to the width of a box round one."
            )
        xyxy[dimensions == 0] += np.array([-0.5, -0.5, 0.5, 0.5]) * point_size_um / slide.mpp
    boxes = Boxes(xyxy, annotation.values[objects][owners], np.ones(len(xyxy))).clipped((0, 0, *slide.size))
    usable = (dimensions != 1) & (boxes.sizes > 0).all(axis=1)
    annotation.skipped["are lines or have no area"] = int((~usable).sum())
    areas, largest = boxes.sizes.prod(axis=1), np.zeros(len(objects))
    np.maximum.at(largest, owners, areas)
    specks = usable & (dimensions == 2) & (areas < SPECK_SHARE * largest[owners])
    annotation.skipped["are specks beside a larger part of one outline"] = int(specks.sum())
    return boxes[usable & ~specks]


def _sections_holding(boxes: Boxes, slide: Slide) -> Area:
    """The pieces of tissue with a box on them. Of several serial sections, often one is annotated."""
    tissue = find_tissue(slide, True)
    sections = find_sections(tissue)
    held = np.unique(pixel_at_centres(sections, boxes.centres / tissue.scale))
    pixels = (tissue.pixels & np.isin(sections, held)).view(np.uint8)
    for left, top, right, bottom in (boxes.xyxy / tissue.scale).astype(int).tolist():
        cv2.rectangle(
            pixels, (left, top), (right, bottom), 1, cv2.FILLED
        )  # Even if no tissue was found there.
    return Area(pixels.view(bool), tissue.scale)
