"""CVAT's own XML, "CVAT for images"."""

from xml.etree.ElementTree import Element

import numpy as np
import shapely
from shapely import affinity

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.flat import box, merge_groups, scaled
from fewslide.annotations.formats.base import AnnotationFormat, ImageIndex
from fewslide.annotations.run_lengths import outline_of_runs
from fewslide.annotations.shapes import Drawing, Shape, ellipse, outline, stroke
from fewslide.annotations.xml import XML_SUFFIXES, XmlDocument, number, read_xml_document
from fewslide.errors import InputError
from fewslide.slides.slide import Slide

_FROM_VERTICES = {"polygon": outline, "polyline": stroke, "points": shapely.multipoints}


class CvatFile(ImageIndex):
    def __init__(self, xml: XmlDocument) -> None:
        if xml.root.find("track") is not None:
            raise InputError('it is in the format "CVAT for video". Export it as "CVAT for images".')
        super().__init__((image.attrib["name"], image) for image in xml.root.findall("image"))

    def drawing(self, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
        image = self.entry_of(slide)
        items = [item for item in image if item.tag != "tag"]  # A tag describes the whole image.
        shapes = [Shape(_geometry(item), item.get("label"), one_object=item.tag == "mask") for item in items]
        groups = [int(item.get("group_id") or 0) or None for item in items]
        stated = [number(image.get(side) or "0") for side in ("width", "height")]
        return scaled(Drawing(merge_groups(shapes, groups), complete=True), stated, slide)


def _geometry(item: Element) -> shapely.Geometry:
    def numbers(*keys: str) -> list[float]:
        return [number(item.get(key)) for key in keys]

    degrees = number(item.get("rotation") or "0")
    if item.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        return box(left, top, right, bottom, degrees)
    if item.tag == "ellipse":
        return affinity.rotate(ellipse(np.array(numbers("cx", "cy")), np.diag(numbers("rx", "ry"))), degrees)
    if item.tag == "mask":
        runs = [int(count) for count in item.attrib["rle"].split(",")]
        in_own_box = outline_of_runs(runs, *map(int, numbers("width", "height")))
        return affinity.translate(in_own_box, *numbers("left", "top"))
    if item.tag not in _FROM_VERTICES:
        raise InputError(f"it has a {item.tag}, which is no area, line or point. Delete that shape.")
    pairs = [pair.split(",") for pair in item.attrib["points"].split(";")]
    return _FROM_VERTICES[item.tag](np.array(pairs, float))


def _recognises(xml: XmlDocument) -> bool:
    root = xml.root
    return root.tag == "annotations" and bool(root.findall("image[@name]") + root.findall("track"))


FORMAT = AnnotationFormat(
    "CVAT XML",
    XML_SUFFIXES,
    read_xml_document,
    _recognises,
    CvatFile.drawing,
    index=CvatFile,
    tools=("CVAT",),
)
