"""Pascal VOC's XML, as labelImg and CVAT write it."""

from fewslide.annotations.conventions import IGNORE, Conventions
from fewslide.annotations.flat import box, is_set, scaled
from fewslide.annotations.formats.base import AnnotationFormat
from fewslide.annotations.shapes import Drawing, Shape
from fewslide.annotations.xml import XML_SUFFIXES, XmlDocument, number, read_xml_document
from fewslide.slides.slide import Slide


def _parse(xml: XmlDocument, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
    stated = [
        number((xml.root.findtext(f"size/{side}") or "").strip() or "0") for side in ("width", "height")
    ]
    drawing = Drawing(complete=True)
    for item in xml.root.findall("object"):
        left, top, right, bottom = (
            number(item.findtext(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")
        )
        degrees = number(item.findtext("attributes/attribute[name='rotation']/value") or "0")
        difficult = is_set(item.findtext("difficult"))
        drawing.skipped["are marked as difficult (neither objects nor background)"] += difficult
        name = IGNORE if difficult else item.findtext("name")
        drawing.shapes.append(Shape(box(left, top, right, bottom, degrees), name, is_box=True))
    return scaled(drawing, stated, slide)


def _recognises(xml: XmlDocument) -> bool:
    return xml.root.tag == "annotation"


FORMAT = AnnotationFormat("Pascal VOC", XML_SUFFIXES, read_xml_document, _recognises, _parse)
