"""ImageScope's XML and HALO's, which is built the same way: layers of regions."""

import re
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from fewslide.annotations.conventions import Conventions, plain
from fewslide.annotations.markup import Markup, ellipse, number, outline, stroke
from fewslide.annotations.shapes import Drawing, Shape
from fewslide.errors import InputError
from fewslide.slides.slide import Slide

_KINDS = {"1": "rectangle", "2": "ellipse", "5": "points", "pin": "points"}
_FIELDS = ("layer", "attribute", "text")
_UNNAMED_LAYER = re.compile(r"layer\d+")


def parse_imagescope(markup: Markup, slide: Slide, conventions: Conventions) -> Drawing:
    _require_same_resolution(markup.root, slide)
    layers = [(layer, layer.findall("Regions/Region")) for layer in markup.root.findall("Annotation")]
    field: str = conventions.label_field
    if field == "auto":
        drawn = [
            (layer, region) for layer, regions in layers for region in regions if not _is_negative(region)
        ]
        field = _choose_field({key: [_label(*pair, key) for pair in drawn] for key in _FIELDS}, conventions)
    drawing = Drawing(origin=None)
    for layer, regions in layers:
        shapes, negatives = [], []
        for region in regions:
            geometry = _geometry(region, markup.vertices(region))
            if _is_negative(region):
                negatives.append(geometry)
            else:
                shapes.append(Shape(geometry, _label(layer, region, field) or None))
        drawing.add_layer(shapes, negatives)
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
    """The one field that names classes of the study or, failing that, the one that is filled in."""
    filled = [field for field, names in labels.items() if any(names)]
    named = [f for f in filled if any(n and not _UNNAMED_LAYER.fullmatch(plain(n)) for n in labels[f])]
    known = [field for field in filled if any(map(conventions.knows, labels[field]))]
    fields = known or named or filled or ["layer"]
    if len({tuple(map(plain, labels[field])) for field in fields}) > 1:
        examples = " or ".join(f'"{field}" (as in {next(filter(None, labels[field]))!r})' for field in fields)
        raise InputError(f"its regions are labelled in several ways. Set label_field to {examples}.")
    return fields[0]


def _geometry(region: Element, xy: np.ndarray) -> shapely.Geometry:
    """Scripts that write this format number the types as they like, so the vertices have a say too."""
    stated = (region.get("GeoShape") or region.get("Type", "")).strip().casefold()
    kind = _KINDS.get(stated, stated)
    if kind == "points":
        return shapely.multipoints(xy)
    if kind == "ellipse" and len(xy) == 4 and region.get("GeoShape"):  # The ends of its axes.
        return ellipse(xy.mean(axis=0), xy[:2] - xy.mean(axis=0))
    if kind == "ellipse" and len(xy) == 2:
        return ellipse(xy.mean(axis=0), np.diag(xy[1] - xy[0]) / 2)
    if kind == "rectangle" and len(xy) == 2:
        return shapely.box(*xy.ravel())
    if kind == "polygon" and "HasEndcaps" in region.attrib and len(xy) > 2:  # HALO closes an area itself.
        line = stroke(xy)
        if region.get("HasEndcaps") == "1" or np.linalg.norm(xy[0] - xy[-1]) > line.length / 10:
            return line
    return outline(xy)
