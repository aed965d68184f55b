"""Finding the regions: the shapes that outline where a slide was annotated."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from fewslide.annotations.conventions import EMPTY, Conventions, normalise_name
from fewslide.annotations.shapes import Shape, owned_polygons, parts_of, polygons_of
from fewslide.errors import InputError, agreeing
from fewslide.slides.slide import Slide

SUGGESTION_MARK = "fewslide suggestion"
"""The measurement on a region that `fewslide suggest` drew."""
FIELD_MM2 = 4.0
"""The largest area that is taken for a field of view, which a person searches whole."""
NO_CLASS = "have no class"
SKIPPED_SUGGESTIONS = (
    f"are suggested regions with no mark in them (if one is empty, give it the class {EMPTY})"
)


class Regions(NamedTuple):
    complete: np.ndarray
    """Polygons in which everything is marked."""
    boundaries: np.ndarray
    """Polygons that hold the marks but need not be fully annotated, such as a tumour bed."""
    unclassified: int
    """How many of them had no class."""
    strays: np.ndarray
    """Shapes without a class that are no region. They may be objects whose class was forgotten."""
    for_classes: Mapping[frozenset[int], list[shapely.Geometry]] = {}
    """Areas in which only these classes are all marked."""


def find_regions(
    shapes: Sequence[Shape], marks: np.ndarray, slide: Slide, conventions: Conventions, skipped: Counter[str]
) -> Regions:
    """Sort shapes with a region's name, or none, into regions. `marks` are the geometries with a class."""
    tree = shapely.STRtree(_valid_parts(marks) if shapes else [])
    complete, boundaries, unnamed, strays = [], [], [], []
    for_classes, lines = defaultdict(list), 0
    for shape in shapes:
        is_named = conventions.is_region(shape.name)
        area = shapely.union_all(polygons_of(_closed(shape.geometry) if is_named else shape.geometry))
        if not is_named:
            if not area.is_empty and _surrounds_a_mark(area, tree):
                unnamed.append(area)
            else:
                skipped[NO_CLASS] += 1
                strays.append(shape.geometry if area.is_empty else area)
        elif area.is_empty:
            lines += 1
        elif conventions.is_boundary(shape.name):
            boundaries.append(area)
        elif classes := conventions.region_classes(shape.name):
            for_classes[classes].append(area)
        elif (
            SUGGESTION_MARK in shape.marks
            and normalise_name(shape.name or "") != normalise_name(EMPTY)
            and not _was_worked_on(area, tree)
        ):
            skipped[SKIPPED_SUGGESTIONS] += 1
        else:
            complete.append(area)
    if lines and not (complete or boundaries or unnamed or for_classes):
        faulty = agreeing(
            lines, "of its regions is a point or an open line", "of its regions are points or open lines"
        )
        raise InputError(
            f"{faulty}, so the annotated area is not known. Draw each as a rectangle or a closed outline."
        )
    skipped["are regions without an area"] += lines
    inner = shapely.STRtree([*complete, *unnamed])
    for area in unnamed:
        holds_regions = len(inner.query(area, "contains_properly")) > 0
        (boundaries if holds_regions or _is_overview(area, slide) else complete).append(area)
    strays = [stray for stray in strays if not len(inner.query(stray, "covers"))]
    return Regions(
        polygons_of(np.array(complete)),
        polygons_of(np.array(boundaries)),
        len(unnamed),
        np.array(strays, object),
        for_classes,
    )


def _valid_parts(marks: np.ndarray) -> np.ndarray:
    parts = parts_of(marks)[0]
    return np.concatenate([owned_polygons(parts)[0], parts[shapely.get_dimensions(parts) < 2]])


def _closed(geometry: shapely.Geometry) -> shapely.Geometry:
    """Close a line that runs round three sides or more into a polygon."""
    if geometry.geom_type != "LineString":
        return geometry
    xy = shapely.get_coordinates(geometry)
    is_round = len(xy) > 3 and np.linalg.norm(xy[0] - xy[-1]) < 0.6 * geometry.length
    return shapely.polygons(xy) if is_round else geometry


def _surrounds_a_mark(area: shapely.Geometry, marks: shapely.STRtree) -> bool:
    """Whether most of a clearly smaller mark lies in the area. A mark of the same size is a copy."""
    return any(
        mark.area < 0.8 * area.area and mark.intersection(area).area >= 0.8 * mark.area
        for mark in marks.geometries[marks.query(area, "intersects")]
    )


def _was_worked_on(area: shapely.Geometry, marks: shapely.STRtree) -> bool:
    """Whether the area holds a mark, and more than the edge of one that was drawn next to it."""
    return any(
        mark.intersection(area).area >= min(0.5 * mark.area, 0.1 * area.area)
        for mark in marks.geometries[marks.query(area, "intersects")]
    )


def _is_overview(area: shapely.Geometry, slide: Slide) -> bool:
    """Whether an area is the whole image or a large outline, as QuPath draws round all the tissue."""
    is_rectangle = area.area > 0.99 * area.minimum_rotated_rectangle.area
    is_large = area.area * (slide.mpp / 1000) ** 2 > FIELD_MM2
    return bool(area.area > 0.99 * slide.size[0] * slide.size[1] or (is_large and not is_rectangle))
