"""ASAP's XML, in which the class is the group."""

import shapely

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.markup import Markup, outline, stroke
from fewslide.annotations.shapes import Drawing, Shape

_EXCLUSIONS = ("_2", "exclusion")
"""CAMELYON's groups for holes in a tumour."""


def parse_asap(markup: Markup, conventions: Conventions) -> Drawing:
    drawing, shapes, negatives = Drawing(origin="canvas"), [], []
    for item in markup.root.iter("Annotation"):
        xy, kind = markup.vertices(item), item.get("Type", "").strip().casefold()
        group = item.get("PartOfGroup", "").strip()
        if kind in ("dot", "pointset"):
            geometry = shapely.multipoints(xy)
        else:
            geometry = stroke(xy) if kind == "measurement" else outline(xy)
        if group.casefold() in _EXCLUSIONS and not conventions.lists(group):
            negatives.append(geometry)
        elif conventions.is_region(group):  # A hole in a tumour is still annotated.
            drawing.shapes.append(Shape(geometry, group))
        else:
            shapes.append(Shape(geometry, None if group in ("", "None") else group))
    drawing.add_layer(shapes, negatives)
    return drawing
