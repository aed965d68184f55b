"""Class areas from an annotation file, a mask, or the viewer's marks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from fewslide.annotations.completeness import CompleteArea, complete_for_outlines
from fewslide.annotations.conventions import Conventions
from fewslide.annotations.convert import Overlay, ShapeRaster
from fewslide.annotations.formats import MASK_SUFFIXES
from fewslide.annotations.labels import Labels
from fewslide.annotations.marks import Mark
from fewslide.annotations.masks import read_mask
from fewslide.annotations.reading import read_drawing
from fewslide.annotations.shapes import owned_polygons
from fewslide.annotations.sorting import Annotation, sort_marks, sort_shapes
from fewslide.errors import InputError
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Area
from fewslide.slides.slide import View
from fewslide.study.class_roles import catch_all_classes
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.samples import note_skipped
from fewslide.tasks.segmentation.soft_labels import Majority
from fewslide.tasks.windows import value_shares

HAS_OBJECTS = False
_NOTHING = ShapeRaster([], [])
_POINTS = "are points, rulers or arrows"


def read_labels(row: Row, settings: Settings, notes: list[str]) -> Labels | None:
    assert row.annotations
    conventions = settings.conventions(settings.classes)
    if row.annotations.suffix.lower() in MASK_SUFFIXES:
        mask = read_mask(row.annotations, row.slide, conventions, row.corrected, notes, settings.fill_class)
        return Labels(mask) if mask else None
    drawing = read_drawing(row.annotations, row.slide, conventions, outlines=True)
    annotation = sort_shapes(drawing, row.slide, conventions, row.corrected)
    widened, is_stroke = annotation.widened(row.slide, settings.mpp)
    outlined = _outlined(
        annotation, widened[is_stroke & (annotation.values != UNLABELLED)], row, settings, notes
    )
    notes += [f"{row.name}: {doubt}" for doubt in drawing.doubts]
    return _painted(outlined, widened[is_stroke], annotation.values[is_stroke], is_stroke[is_stroke])


def with_marks(
    labels: Labels | None, marks: Sequence[Mark], row: Row, settings: Settings, notes: list[str]
) -> Labels | None:
    annotation = sort_marks(marks, row.slide, settings.conventions(settings.classes))
    widened, is_stroke = annotation.widened(row.slide, settings.mpp)
    has_class = annotation.values != UNLABELLED
    regions = _searched(
        annotation.regions.complete, widened[has_class & is_stroke], widened[has_class & ~is_stroke]
    )
    if settings.fill_class and len(regions):
        labels = labels or Labels(_NOTHING)
        area, fill = ShapeRaster(regions, [0] * len(regions)), settings.class_index(settings.fill_class)
        filled, dense = (Overlay(own, area, fill) for own in (labels.area, labels.dense_area))
        labels = replace(labels, area=filled, dense=dense, is_scattered=False)
    polygons, owners = owned_polygons(widened[~is_stroke])
    annotation.skipped[_POINTS] = int((~is_stroke).sum()) - len(np.unique(owners))
    note_skipped(row, annotation.skipped, notes)
    origins = np.concatenate([np.flatnonzero(~is_stroke)[owners], np.flatnonzero(is_stroke)])
    order = np.argsort(origins, kind="stable")
    painted = np.concatenate([polygons, widened[is_stroke]])[order]
    return _painted(labels, painted, annotation.values[origins[order]], is_stroke[origins[order]])


def _outlined(
    annotation: Annotation, strokes: np.ndarray, row: Row, settings: Settings, notes: list[str]
) -> Labels | None:
    """Return the labels that a file's outlines and regions give, without its strokes."""
    polygons, values = _in_painting_order(annotation, settings.classes)
    note_skipped(row, annotation.skipped, notes)
    marked = polygons[values != UNLABELLED]
    regions = annotation.regions._replace(complete=_searched(annotation.regions.complete, strokes, marked))
    if settings.fill_class:
        complete = complete_for_outlines(
            shapely.bounds(marked),
            annotation.regions,
            row.slide,
            annotation.complete,
            settings.complete if row.complete is None else row.complete,
        )
        searched = _searched(complete.polygons, strokes, marked)
        if len(searched) < len(complete.polygons):
            notes.append(
                f"{row.name}: an area with strokes and no outline is not filled with the fill_class."
            )
        complete = replace(complete, polygons=searched)
        complete.explain(row.name, notes)
        if complete:
            unfilled = annotation.uncertain_areas()
            painted = [UNLABELLED] * len(unfilled) + values.tolist()
            fill = settings.class_index(settings.fill_class)
            area = complete.beneath(np.concatenate([unfilled, polygons]), painted, fill)
            return Labels(area, complete=complete.for_measuring(regions))
    within = CompleteArea(regions.complete) or None
    return Labels(ShapeRaster(polygons, values.tolist()), complete=within) if len(marked) else None


def _searched(regions: np.ndarray, strokes: np.ndarray, outlines: np.ndarray) -> np.ndarray:
    """Return the regions without those that hold strokes and no outline. Strokes mark only examples."""
    if not len(strokes) or not len(regions):
        return regions
    with_strokes, with_outlines = (
        shapely.STRtree(shapes).query(regions, "intersects")[0] for shapes in (strokes, outlines)
    )
    return np.delete(regions, np.setdiff1d(with_strokes, with_outlines))


def _painted(
    labels: Labels | None, polygons: np.ndarray, values: np.ndarray, is_stroke: np.ndarray
) -> Labels | None:
    """Return the labels with polygons painted over them, in the order given."""
    has_class = values != UNLABELLED
    if not len(polygons) or not (labels or has_class.any()):
        return labels
    labels = labels or Labels(_NOTHING, is_scattered=True, complete=CompleteArea(np.array([])))
    return replace(
        labels,
        area=ShapeRaster(polygons, values.tolist(), labels.area),
        dense=ShapeRaster(polygons[~is_stroke], values[~is_stroke].tolist(), labels.dense_area),
        is_scattered=labels.is_scattered and bool(is_stroke[has_class].all()),
        strokes=labels.strokes.extended(polygons[is_stroke], values[is_stroke]),
    )


def mask_conventions(settings: Settings) -> Conventions:
    return settings.conventions(settings.classes)


def _in_painting_order(annotation: Annotation, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the polygons and their values, largest first, so that the inner of two nested ones wins."""
    polygons, owners = owned_polygons(annotation.geometries)
    strokes = sum(bool(shape.stroke_width(1)) for shape in annotation.shapes)
    annotation.skipped[_POINTS] = len(annotation.geometries) - len(np.unique(owners)) - strokes
    values = annotation.values[owners]
    kept = values == UNLABELLED
    kept[~kept] = annotation.without_copies(polygons[~kept], values[~kept], classes)
    polygons, values = polygons[kept], values[kept]
    order = np.lexsort((values, -shapely.area(shapely.polygons(shapely.get_exterior_ring(polygons)))))
    return polygons[order], values[order]


def check_classes(amounts: np.ndarray, settings: Settings) -> None:
    if np.count_nonzero(amounts) < 2:
        raise InputError(
            f"Only the class {settings.classes[amounts.argmax()]!r} is labelled, so a model would "
            "predict it everywhere. Annotate another class, or draw Region* boxes round the fully "
            "annotated areas and set fill_class. In a mask, 255 is unlabelled and classes count from 0."
        )


def class_counts(labels: Labels, view: View, windows: Sequence[Window], classes: int) -> np.ndarray:
    shares = value_shares(labels.area, view, windows, classes)
    return np.column_stack([shares, shares.sum(axis=1)])


def in_units(amount: float, window_mm2: float) -> tuple[str, float]:
    return "mm²", round(amount * window_mm2, 3)


def classes_on_glass(settings: Settings) -> list[int]:
    return catch_all_classes(settings.classes, settings.fill_class)


def marks_on_tissue(labels: Labels, tissue: Area, settings: Settings) -> np.ndarray:
    values = labels.area.read(tissue.scale, Window(0, 0, *tissue.pixels.shape[::-1]))
    return tissue.pixels[~np.isin(values, [UNLABELLED, *classes_on_glass(settings)])]


def without_runners_up(predicted: Labels) -> Labels:
    return predicted


def hardened(soft: Labels) -> Labels:
    return Labels(Majority(soft.area))
