"""ASAP's XML, in which the class is the group."""

import numpy as np
import shapely

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.markup import Markup, outline, stroke
from fewslide.annotations.shapes import STRAY_NEGATIVES, Drawing, Shape
from fewslide.annotations.strokes import is_pen_stroke, join_strokes

_EXCLUSIONS = ("_2", "exclusion")
"""CAMELYON's groups for holes in a tumour."""


def parse_asap(markup: Markup, conventions: Conventions) -> Drawing:
    drawing, shapes, negatives = Drawing(origin="canvas"), [], []
    for item in markup.root.iter("Annotation"):
        group = item.get("PartOfGroup", "").strip()
        kind = item.get("Type", "").strip().casefold()
        shape = _shape(kind, markup.vertices(item), None if group in ("", "None") else group)
        if group.casefold() in _EXCLUSIONS and not conventions.lists(group):
            negatives.append(shape)
        elif conventions.is_region(group):  # A hole in a tumour is still annotated.
            drawing.shapes.append(shape)
        else:
            shapes.append(shape)
    negatives = join_strokes(negatives)
    for index in drawing.add_layer(join_strokes(shapes), [shape.geometry for shape in negatives]):
        if conventions.knows(negatives[index].name):  # Outside every outline, Exclusion is an area to ignore.
            drawing.shapes.append(negatives[index])
        else:
            drawing.skipped[STRAY_NEGATIVES] += 1
    return drawing


def _shape(kind: str, xy: np.ndarray, name: str | None) -> Shape:
    if kind in ("dot", "pointset"):
        return Shape(shapely.multipoints(xy), name)
    if kind == "measurement":
        return Shape(stroke(xy), name)
    return Shape(stroke(xy), name, closes_itself=True) if is_pen_stroke(xy) else Shape(outline(xy), name)
