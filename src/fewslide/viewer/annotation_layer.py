"""The user's own annotations as a layer, as they were drawn."""

import numpy as np
import shapely

from fewslide.annotations.conventions import IGNORE, REGION, Conventions
from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.formats import MASK_SUFFIXES
from fewslide.annotations.masks import read_mask
from fewslide.annotations.reading import read_drawing
from fewslide.annotations.shapes import Drawing, owned_polygons
from fewslide.errors import InputError, located
from fewslide.slides.rasters import UNLABELLED
from fewslide.study.table import Row
from fewslide.viewer.catalogue import Catalogue
from fewslide.viewer.outlines import Outlines
from fewslide.viewer.tiles import Content

_MOST_FILLED = 1500
"""Only the largest areas are filled, since filling is slow. The others are outlined."""
_NO_CLASS = "No class"
_NONE = "This slide has no annotations."


def read_annotations(catalogue: Catalogue, slide: str) -> Content | str:
    row = catalogue.row(slide)
    if not row.annotations:
        return _NONE
    with located(row.annotations.name):
        if row.annotations.suffix.lower() in MASK_SUFFIXES:
            return _mask(catalogue, row) or _NONE
        return _shapes(read_drawing(row.annotations, row.slide, catalogue.conventions), catalogue.conventions)


def _mask(catalogue: Catalogue, row: Row) -> Content | None:
    assert row.annotations
    if not catalogue.classes:
        raise InputError("a mask's values are classes, but the study has none. Give it classes.")
    try:
        mask = read_mask(row.annotations, row.slide, catalogue.conventions, row.corrected, [])
    except InputError:  # It may number objects, which only the task can read.
        if not (labels := catalogue.labels(row)):
            return None
        outlines = Outlines.of(labels.boxes.polygons, labels.boxes.classes)
        return Content(catalogue.classes, None if outlines else labels.area, outlines)
    return Content(catalogue.classes, mask) if mask else None


def _shapes(drawing: Drawing, conventions: Conventions) -> Content:
    """Fill the outlines of classes. Regions, boxes, lines and points are only traced."""
    shown_as = {name: _class_of(name, conventions) for name in dict.fromkeys(s.name for s in drawing.shapes)}
    classes = list(dict.fromkeys(shown_as.values()))
    index_of = {name: classes.index(shown) for name, shown in shown_as.items()}
    values = np.array([index_of[shape.name] for shape in drawing.shapes], int)
    geometries = drawing.geometries
    areas = shapely.area(geometries)
    is_filled = (
        (areas > 0) & (areas < 0.999 * shapely.area(shapely.envelope(geometries))) & (values < UNLABELLED)
    )
    is_filled &= ~np.isin(
        values, [index for index, name in enumerate(classes) if name in (REGION, _NO_CLASS)]
    )
    is_filled[np.argsort(-areas)[_MOST_FILLED:]] = False
    polygons, owners = owned_polygons(geometries[is_filled])
    order = np.argsort(-shapely.area(shapely.envelope(polygons)))  # The inner of two nested ones wins.
    filled = ShapeRaster(polygons[order], values[is_filled][owners][order].tolist()) if len(order) else None
    return Content(classes, filled, Outlines.of(geometries[~is_filled], values[~is_filled]).indexed())


def _class_of(name: str | None, conventions: Conventions) -> str:
    if conventions.is_region(name):
        return REGION
    value = conventions.value(name)
    if value is None:
        return name or _NO_CLASS
    return IGNORE if value == UNLABELLED else conventions.classes[value]
