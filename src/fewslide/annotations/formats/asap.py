"""ASAP's XML, in which the class is the group."""

import numpy as np
import shapely

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.formats.base import AnnotationFormat
from fewslide.annotations.shapes import STRAY_NEGATIVES, Drawing, Shape, outline, stroke
from fewslide.annotations.strokes import is_pen_stroke, join_strokes
from fewslide.annotations.xml import XML_SUFFIXES, XmlDocument, read_xml_document
from fewslide.slides.slide import Slide

_EXCLUSIONS = ("_2", "exclusion")
"""CAMELYON's groups for holes in a tumour."""


def _parse(xml: XmlDocument, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
    drawing, shapes, negatives = Drawing(origin="canvas"), [], []
    for item in xml.root.iter("Annotation"):
        group = item.get("PartOfGroup", "").strip()
        kind = item.get("Type", "").strip().casefold()
        shape = _shape(kind, xml.vertices(item), None if group in ("", "None") else group)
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
        return Shape(stroke(xy), name, is_ruler=True)
    return Shape(stroke(xy), name, closes_itself=True) if is_pen_stroke(xy) else Shape(outline(xy), name)


def _recognises(xml: XmlDocument) -> bool:
    return xml.root.tag == "ASAP_Annotations"


FORMAT = AnnotationFormat("ASAP", XML_SUFFIXES, read_xml_document, _recognises, _parse)
