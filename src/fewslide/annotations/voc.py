"""Pascal VOC's XML, as labelImg and CVAT write it."""

from xml.etree.ElementTree import Element

from fewslide.annotations.conventions import IGNORE
from fewslide.annotations.flat import box, is_set, scaled
from fewslide.annotations.markup import number
from fewslide.annotations.shapes import Drawing, Shape
from fewslide.slides.slide import Slide


def parse_voc(root: Element, slide: Slide) -> Drawing:
    stated = [number((root.findtext(f"size/{side}") or "").strip() or "0") for side in ("width", "height")]
    drawing = Drawing(complete=True)
    for item in root.findall("object"):
        left, top, right, bottom = (
            number(item.findtext(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")
        )
        degrees = number(item.findtext("attributes/attribute[name='rotation']/value") or "0")
        difficult = is_set(item.findtext("difficult"))
        drawing.skipped["are marked as difficult (neither objects nor background)"] += difficult
        name = IGNORE if difficult else item.findtext("name")
        drawing.shapes.append(Shape(box(left, top, right, bottom, degrees), name, is_box=True))
    return scaled(drawing, stated, slide)
