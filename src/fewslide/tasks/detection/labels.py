"""Boxes from an annotation file, and the area in which an unboxed place counts as negative."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from fewslide.annotations.class_regions import WithClassRegions
from fewslide.annotations.completeness import complete_for_objects
from fewslide.annotations.conventions import Conventions
from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.formats import MASK_SUFFIXES
from fewslide.annotations.labels import Boxes, Labels
from fewslide.annotations.marks import Mark
from fewslide.annotations.radii import radii_of
from fewslide.annotations.reading import read_drawing
from fewslide.annotations.shapes import WIDTH, parts_of, polygons_of
from fewslide.annotations.sorting import Annotation, sort_marks, sort_shapes
from fewslide.errors import InputError
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Area, Raster, Without
from fewslide.slides.slide import Slide, View
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.detection import masks
from fewslide.tasks.detection.marks import superseded
from fewslide.tasks.detection.matching import first_choices, objects_of
from fewslide.tasks.samples import note_skipped
from fewslide.tasks.windows import pixel_at_centres, value_shares

HAS_OBJECTS = True
CERTAIN = 1 / 3
"""A soft box's score at the teacher's operating threshold."""
_NONE = np.zeros(0, object)


def read_labels(row: Row, settings: Settings, notes: list[str]) -> Labels | None:
    assert row.annotations
    if row.annotations.suffix.lower() in MASK_SUFFIXES:
        return masks.read_objects(row, settings, notes)
    slide, conventions = row.slide, settings.conventions(settings.classes)
    drawing = read_drawing(row.annotations, slide, conventions)
    annotation = sort_shapes(drawing, slide, conventions, row.corrected)
    widened, is_stroke = annotation.widened(slide, settings.mpp)
    boxes, class_regions = _boxes(annotation, slide, settings), annotation.regions.for_classes
    stated = settings.complete if row.complete is None else row.complete
    if row.complete is None and (annotation.is_review or class_regions):
        stated = False
    complete = complete_for_objects(boxes.xyxy, annotation.regions, slide, annotation.complete, stated)
    note_skipped(row, annotation.skipped, notes)
    notes += [f"{row.name}: {doubt}" for doubt in drawing.doubts]
    complete.explain(row.name, notes)
    if not (complete or class_regions or len(boxes) or annotation.is_rejected.any()):
        return None
    unfilled = annotation.uncertain_areas((settings.point_size_um or 0) / slide.mpp)
    area = complete.beneath(unfilled, [UNLABELLED] * len(unfilled), 0)
    empty = Labels(area, is_scattered=not complete, complete=complete.for_measuring(annotation.regions))
    geometries = np.where(annotation.is_rejected, widened, annotation.geometries)
    return _with_shapes(empty, boxes, replace(annotation, geometries=geometries), is_stroke, slide, settings)


def with_marks(
    labels: Labels | None, marks: Sequence[Mark], row: Row, settings: Settings, notes: list[str]
) -> Labels | None:
    slide = row.slide
    annotation = sort_marks(marks, slide, settings.conventions(settings.classes))
    widened, is_stroke = annotation.widened(slide, settings.mpp)
    own = labels.boxes if labels else Boxes()
    decides = annotation.is_rejected | ((annotation.values != UNLABELLED) & ~is_stroke)
    gone = superseded(
        np.concatenate([shapely.box(*own.xyxy.T), _squared(widened[decides], slide, settings)]),
        np.concatenate([np.zeros(len(own), bool), is_stroke[decides]]),
        len(own),
    )
    values = annotation.values.copy()
    values[np.flatnonzero(decides)[gone[len(own) :]]] = UNLABELLED
    boxes = _boxes(replace(annotation, values=values), slide, settings)
    note_skipped(row, annotation.skipped, notes)
    regions = annotation.regions.complete
    if not (labels or len(boxes) or len(regions) or annotation.regions.for_classes or decides.any()):
        return None
    labels = replace(labels or Labels(ShapeRaster([], []), is_scattered=True), boxes=own[~gone[: len(own)]])
    annotation = replace(annotation, geometries=widened)
    return _with_shapes(labels, boxes, annotation, is_stroke, slide, settings, regions)


def _with_shapes(
    labels: Labels,
    boxes: Boxes,
    annotation: Annotation,
    is_stroke: np.ndarray,
    slide: Slide,
    settings: Settings,
    regions: np.ndarray = _NONE,
) -> Labels:
    """Add boxes, complete regions, and an annotation's rejections, ignored areas and class regions."""
    area, class_regions = labels.area, dict(annotation.regions.for_classes)
    if isinstance(area, WithClassRegions):
        class_regions |= {kind: [*own, *class_regions.get(kind, [])] for kind, own in area.regions.items()}
        area = area.complete
    is_ignored = (annotation.values == UNLABELLED) & ~annotation.is_rejected
    rejected, ignored = (
        polygons_of(_squared(parts_of(annotation.geometries[chosen])[0], slide, settings))
        for chosen in (annotation.is_rejected, is_ignored)
    )
    known = np.concatenate([regions, rejected, shapely.box(*boxes.xyxy.T)])
    area = ShapeRaster(known, [0] * len(known), area)
    dense: Raster = ShapeRaster(regions, [0] * len(regions), labels.dense_area)
    boxes = Boxes.joined([labels.boxes, boxes])
    if len(ignored):
        area, dense = (Without(each, ShapeRaster(ignored, [0] * len(ignored))) for each in (area, dense))
        hidden = shapely.STRtree(shapely.points(boxes.centres)).query(ignored, "contains")[1]
        boxes = boxes[np.setdiff1d(np.arange(len(boxes)), hidden)]
        hole = shapely.union_all(ignored)
        class_regions = {kind: list(shapely.difference(own, hole)) for kind, own in class_regions.items()}
    complete_classes = None
    if class_regions:
        area = WithClassRegions(area, class_regions)
        complete_classes = area.complete_classes(len(settings.classes))
    is_background = is_stroke & annotation.is_rejected
    return replace(
        labels,
        area=area,
        boxes=boxes,
        complete_classes=complete_classes,
        is_scattered=labels.is_scattered and not len(regions),
        strokes=labels.strokes.extended(
            annotation.geometries[is_background], annotation.values[is_background]
        ),
        dense=dense,
    )


def mask_conventions(settings: Settings) -> Conventions:
    return masks.mask_conventions(settings)


def _squared(geometries: np.ndarray, slide: Slide, settings: Settings) -> np.ndarray:
    """Return the geometries with each point as large as a point object."""
    half = (settings.point_size_um or 0) / slide.mpp / 2
    squared, points = geometries.copy(), shapely.get_dimensions(geometries) == 0
    squared[points] = shapely.buffer(geometries[points], half, cap_style="square")
    return squared


def _boxes(annotation: Annotation, slide: Slide, settings: Settings) -> Boxes:
    """Return a box for each part of each shape: an outline's bounds, or `point_size_um` round a point."""
    has_width = np.array([WIDTH in shape.marks for shape in annotation.shapes], bool)
    is_stroke = (
        has_width & (shapely.get_dimensions(annotation.geometries) < 2) & (annotation.values != UNLABELLED)
    )
    objects = (annotation.values != UNLABELLED) & ~is_stroke
    geometries = np.where(
        annotation.one_object, shapely.convex_hull(annotation.geometries), annotation.geometries
    )
    parts, owners = parts_of(geometries[objects])
    xyxy, dimensions = shapely.bounds(parts).reshape(-1, 4), shapely.get_dimensions(parts)
    if (dimensions == 0).any():
        if settings.point_size_um is None:
            raise InputError(
                "it marks objects with points. Set point_size_um to the width of a box round one."
            )
        xyxy[dimensions == 0] += np.array([-0.5, -0.5, 0.5, 0.5]) * settings.point_size_um / slide.mpp
    boxes = Boxes(xyxy, annotation.values[objects][owners], np.ones(len(xyxy)), radii_of(parts))
    boxes = boxes.clipped((0, 0, *slide.size))
    usable = (dimensions != 1) & (boxes.sizes > 0).all(axis=1)
    annotation.skipped["are lines or have no area"] = int((~usable).sum() + is_stroke.sum())
    areas, largest = boxes.sizes.prod(axis=1), np.zeros(objects.sum())
    np.maximum.at(largest, owners, areas)
    specks = usable & (dimensions == 2) & (areas < masks.SPECK_SHARE * largest[owners])
    annotation.skipped["are specks beside a larger part of one outline"] = int(specks.sum())
    kept = usable & ~specks
    # An outline and its own bounding box are one object too, so the boxes are compared.
    kept[kept] = annotation.without_copies(shapely.box(*xyxy[kept].T), boxes.classes[kept], settings.classes)
    return boxes[kept]


def check_classes(amounts: np.ndarray, settings: Settings) -> None:
    if not amounts.any():
        raise InputError("The annotated training slides hold no objects, so there is nothing to learn.")


def class_counts(labels: Labels, view: View, windows: Sequence[Window], classes: int) -> np.ndarray:
    counts = np.zeros((len(windows), classes + 1))
    counts[:, -1] = value_shares(labels.area, view, windows, UNLABELLED).sum(axis=1)
    frames = shapely.box(*np.array([window.level0(view.scale) for window in windows]).T)
    window, box = shapely.STRtree(shapely.points(labels.boxes.centres)).query(frames)
    np.add.at(counts, (window, labels.boxes.classes[box]), labels.boxes.scores[box])
    return counts


def in_units(amount: float, window_mm2: float) -> tuple[str, float]:
    return "objects", int(amount)


def classes_on_glass(settings: Settings) -> list[int]:
    return []


def marks_on_tissue(labels: Labels, tissue: Area, settings: Settings) -> np.ndarray:
    return pixel_at_centres(tissue.pixels, labels.boxes.centres / tissue.scale)


def without_runners_up(predicted: Labels) -> Labels:
    return Labels(predicted.area, first_choices(predicted.boxes))


def hardened(soft: Labels) -> Labels:
    chosen, owners = first_choices(soft.boxes), objects_of(soft.boxes)[1]
    return Labels(soft.area, chosen[np.bincount(owners, soft.boxes.scores, len(chosen)) >= CERTAIN])
