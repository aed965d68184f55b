"""Class areas from an annotation file or a mask."""

from collections.abc import Sequence

import numpy as np
import shapely

from fewslide.annotations.completeness import CompleteArea, complete_for_outlines
from fewslide.annotations.conventions import Conventions
from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.formats import MASK_SUFFIXES
from fewslide.annotations.labels import Labels
from fewslide.annotations.masks import read_mask
from fewslide.annotations.reading import read_drawing
from fewslide.annotations.shapes import owned_polygons
from fewslide.annotations.sorting import Annotation, sort_shapes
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


def read_labels(row: Row, settings: Settings, notes: list[str]) -> Labels | None:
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
            shapely.bounds(marked),
            annotation.regions,
            row.slide,
            annotation.complete,
            settings.complete if row.complete is None else row.complete,
        )
        complete.explain(row.name, notes)
        if complete:
            unfilled = annotation.uncertain_areas()
            painted = [UNLABELLED] * len(unfilled) + values.tolist()
            fill = settings.class_index(settings.fill_class)
            area = complete.beneath(np.concatenate([unfilled, polygons]), painted, fill)
            return Labels(area, complete=complete.for_measuring(annotation.regions))
    regions = CompleteArea(annotation.regions.complete) or None
    return Labels(ShapeRaster(polygons, values.tolist()), complete=regions) if len(marked) else None


def mask_conventions(settings: Settings) -> Conventions:
    return settings.conventions(settings.classes)


def _in_painting_order(annotation: Annotation, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the polygons and their values, largest first, so that the inner of two nested ones wins."""
    polygons, owners = owned_polygons(annotation.geometries)
    annotation.skipped["are points or lines"] = len(annotation.geometries) - len(np.unique(owners))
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
