"""NDP.view's annotations, in nanometres from the centre of the glass."""

from xml.etree.ElementTree import Element

import numpy as np
import shapely

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.formats.base import AnnotationFormat
from fewslide.annotations.shapes import Drawing, Shape, ellipse, outline, stroke
from fewslide.annotations.xml import XML_SUFFIXES, XmlDocument, number, read_xml_document
from fewslide.errors import InputError
from fewslide.slides.slide import Slide

_RULERS = ("linearmeasure", "pointer")


def _parse(xml: XmlDocument, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
    stated = slide.reader.properties
    try:
        centre_nm = np.array([float(stated[f"hamamatsu.{axis}OffsetFromSlideCentre"]) for axis in "XY"])
        pixel_nm = np.array([float(stated[f"openslide.mpp-{axis}"]) for axis in "xy"]) * 1000
    except KeyError as error:
        raise InputError(
            f"its shapes are placed from the centre of the glass, and {slide.path.name} does not say where "
            "that is. Give the NDPI that it was drawn on as the slide."
        ) from error

    def in_pixels(xy: np.ndarray) -> np.ndarray:
        return (xy - centre_nm) / pixel_nm + np.divide(slide.size, 2)

    drawing = Drawing(converted=True)
    for view in xml.root.findall("ndpviewstate"):
        unit = (view.findtext("coordformat") or "nanometers").strip()
        if unit.casefold() != "nanometers":
            raise InputError(f"its coordinates are in {unit!r}, not nanometers. Save it again in NDP.view.")
        # The x and y of the view itself are where the user was looking.
        for item in view.findall("annotation"):
            name = item.get("color") if conventions.label_field == "colour" else view.findtext("title")
            geometry = shapely.transform(_geometry(item, xml.vertices(item)), in_pixels)
            drawing.shapes.append(
                Shape(geometry, (name or "").strip() or None, is_ruler=_kind(item) in _RULERS)
            )
    return drawing


def _kind(item: Element) -> str:
    return item.get("type", "").strip().casefold()


def _geometry(item: Element, xy: np.ndarray) -> shapely.Geometry:
    def numbers(*tags: str) -> np.ndarray:
        return np.array([number(item.findtext(tag)) for tag in tags])

    kind = _kind(item)
    if kind == "circle":
        return ellipse(numbers("x", "y"), np.eye(2) * numbers("radius"))
    if kind == "pin":
        return shapely.points(numbers("x", "y"))
    if kind in _RULERS:
        return stroke(numbers("x1", "y1", "x2", "y2").reshape(2, 2))
    return stroke(xy) if (item.findtext("closed") or "").strip() == "0" else outline(xy)


def _recognises(xml: XmlDocument) -> bool:
    return xml.root.tag == "annotations" and all(child.tag == "ndpviewstate" for child in xml.root)


FORMAT = AnnotationFormat("NDP.view", XML_SUFFIXES, read_xml_document, _recognises, _parse)
