"""ImageScope's XML and HALO's, which is built the same way: layers of regions."""

import re
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from fewslide.annotations.conventions import Conventions, normalise_name
from fewslide.annotations.formats.base import AnnotationFormat
from fewslide.annotations.shapes import STRAY_NEGATIVES, Drawing, Shape, ellipse, outline, stroke
from fewslide.annotations.strokes import is_closed, is_pen_stroke, join_strokes
from fewslide.annotations.xml import XML_SUFFIXES, XmlDocument, number, read_xml_document
from fewslide.errors import InputError
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import Slide

_KINDS = {"1": "rectangle", "2": "ellipse", "5": "points", "pin": "points"}
_RULERS = ("3", "4", "arrow", "ruler")
_FIELDS = ("layer", "attribute", "text")
_UNNAMED_LAYER = re.compile(r"layer\d+")


def _parse(xml: XmlDocument, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
    _require_same_resolution(xml.root, slide)
    layers = [(layer, layer.findall("Regions/Region")) for layer in xml.root.findall("Annotation")]
    field: str = conventions.label_field
    if field == "auto":
        drawn = [
            (layer, region) for layer, regions in layers for region in regions if not _is_negative(region)
        ]
        field = _choose_field({key: [_label(*pair, key) for pair in drawn] for key in _FIELDS}, conventions)
    drawing = Drawing(origin=None)
    for layer, regions in layers:
        shapes, negatives = list[Shape](), list[Shape]()
        only_negatives = all(map(_is_negative, regions))
        for region in regions:
            name = _label(layer, region, field) or None
            # A negative region in a layer such as "Exclude" says the same thing twice.
            is_hole = _is_negative(region) and not (conventions.value(name) == UNLABELLED and only_negatives)
            (negatives if is_hole else shapes).append(_shape(region, xml.vertices(region), name))
        holes = [shape.geometry for shape in join_strokes(negatives)]
        drawing.skipped[STRAY_NEGATIVES] += len(drawing.add_layer(join_strokes(shapes), holes))
    return drawing


def _require_same_resolution(root: Element, slide: Slide) -> None:
    stated = number(root.get("MicronsPerPixel") or "0")
    if stated > 0 and not any(0.8 < stated / mpp < 1.25 for mpp in (slide.mpp, slide.reader.mpp) if mpp):
        raise InputError(
            f"it was drawn at {stated:g} µm/px, but {slide.path.name} has {slide.mpp:.4g}. Check that the "
            "files belong together; if they do, delete MicronsPerPixel from the XML."
        )


def _is_negative(region: Element) -> bool:
    return region.get("NegativeROA", "").strip().casefold() in ("1", "true")


def _label(layer: Element, region: Element, field: str) -> str:
    if field == "colour":
        return "#" + (int(number(layer.get("LineColor") or "0")) & 0xFFFFFF).to_bytes(3, "little").hex()
    if field != "attribute":
        return (layer.get("Name", "") if field == "layer" else region.get("Text", "")).strip()
    own, shared = (element.findall("Attributes/Attribute") for element in (region, layer))
    # People type the class as the value of the attribute "Description", or over that word.
    labels = [each.get("Value", "") for each in own + shared] + [each.get("Name", "") for each in shared]
    return next((label.strip() for label in labels if label.strip() not in ("", "Description")), "")


def _choose_field(labels: dict[str, list[str]], conventions: Conventions) -> str:
    """Return the field that holds the classes: the one with known names, or else the one filled in."""
    filled = [field for field, names in labels.items() if any(names)]
    named = [
        f for f in filled if any(n and not _UNNAMED_LAYER.fullmatch(normalise_name(n)) for n in labels[f])
    ]
    known = [field for field in filled if any(map(conventions.knows, labels[field]))]
    fields = known or named or filled or ["layer"]
    if len({tuple(map(normalise_name, labels[field])) for field in fields}) > 1:
        examples = " or ".join(f'"{field}" (as in {next(filter(None, labels[field]))!r})' for field in fields)
        raise InputError(f"its regions are labelled in several ways. Set label_field to {examples}.")
    return fields[0]


def _shape(region: Element, xy: np.ndarray, name: str | None) -> Shape:
    """Build a region's shape from its type and its vertices. Scripts number the types as they like."""
    stated = (region.get("GeoShape") or region.get("Type", "")).strip().casefold()
    kind = _KINDS.get(stated, stated)
    if kind == "points":
        return Shape(shapely.multipoints(xy), name)
    if kind == "ellipse" and len(xy) == 4 and region.get("GeoShape"):  # The ends of its axes.
        return Shape(ellipse(xy.mean(axis=0), xy[:2] - xy.mean(axis=0)), name)
    if kind == "ellipse" and len(xy) == 2:
        return Shape(ellipse(xy.mean(axis=0), np.diag(xy[1] - xy[0]) / 2), name)
    if kind == "rectangle" and len(xy) == 2:
        return Shape(shapely.box(*xy.ravel()), name)
    if len(xy) < 3 or region.get("HasEndcaps") == "1":
        return Shape(stroke(xy), name, is_ruler=kind in _RULERS and len(xy) == 2)
    if is_closed(xy) or (kind == "rectangle" and len(xy) == 4):
        return Shape(outline(xy), name)
    # A pen leaves its line open. A script often leaves out a polygon's last side.
    return Shape(stroke(xy), name, closes_itself=not is_pen_stroke(xy) and "HasEndcaps" not in region.attrib)


def _recognises(xml: XmlDocument) -> bool:
    return xml.root.tag == "Annotations" and all(child.find("Coordinates") is None for child in xml.root)


FORMAT = AnnotationFormat(
    "ImageScope", XML_SUFFIXES, read_xml_document, _recognises, _parse, tools=("ImageScope", "HALO")
)
