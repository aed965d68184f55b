"""Reading an annotation file of any format."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewslide.annotations.asap import parse_asap
from fewslide.annotations.box_formats import NEEDS_OUTLINES, parse_coco, parse_createml, parse_voc, read_yolo
from fewslide.annotations.conventions import Conventions
from fewslide.annotations.imagescope import parse_imagescope
from fewslide.annotations.limits import TOO_DEEP, require_modest, require_plausible
from fewslide.annotations.markup import read_markup
from fewslide.annotations.ndpa import parse_ndpa
from fewslide.annotations.placing import place
from fewslide.annotations.qupath import parse_geojson, with_geometry
from fewslide.annotations.shapes import MALFORMED, Drawing
from fewslide.errors import InputError
from fewslide.files import read_text
from fewslide.slides.slide import Slide

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
_JSON_SUFFIXES, _XML_SUFFIXES = (".geojson", ".json"), (".xml", ".annotations", ".ndpa")
ANNOTATION_SUFFIXES = (*_JSON_SUFFIXES, *_XML_SUFFIXES, ".txt", *MASK_SUFFIXES)


def read_drawing(
    path: Path, slide: Slide, classes: Sequence[str] | Conventions, outlines: bool = False
) -> Drawing:
    """The file's shapes in the slide's level-0 pixels. With `outlines`, formats of boxes are refused."""
    conventions = classes if isinstance(classes, Conventions) else Conventions(classes)
    try:
        with np.errstate(all="ignore"):  # Coordinates that are no numbers are named below.
            drawing = _parse(path, slide, conventions, outlines)
        require_plausible(drawing.geometries)
    except MemoryError as error:
        raise InputError(
            "it does not fit in memory. Export the annotations alone, without detections."
        ) from error
    place(drawing, slide, conventions.origin)
    return drawing


def listed_images(path: Path) -> list[str]:
    """The images that a COCO, CreateML or CVAT file names, as it spells them. Empty for any other file."""
    if path.suffix.lower() not in _JSON_SUFFIXES:
        return []
    try:
        document = _read_json(path)
        if isinstance(document, dict):
            return [str(image["file_name"]) for image in document["images"]]
        return [str(entry["image"]) for entry in document]
    except (InputError, *MALFORMED):
        return []


def _parse(path: Path, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
    suffix = path.suffix.lower()
    if suffix == ".txt":
        drawing = read_yolo(path, slide, conventions.classes)
    elif suffix in _XML_SUFFIXES:
        drawing = _parse_xml(path, slide, conventions)
    elif suffix in _JSON_SUFFIXES:
        document = _read_json(path)
        if isinstance(document, dict) and "images" in document:
            return parse_coco(document, slide, outlines)
        first = document[0] if isinstance(document, list) and document else None
        is_createml = isinstance(first, dict) and "annotations" in first
        drawing = parse_createml(document, slide) if is_createml else parse_geojson(document)
    else:
        raise InputError(
            f"annotations of type {suffix!r} are not read. Give one of {', '.join(ANNOTATION_SUFFIXES)}. "
            "From QuPath, export the objects as GeoJSON without compression."
        )
    if outlines and drawing.complete:
        raise InputError(NEEDS_OUTLINES)
    return drawing


def _read_json(path: Path) -> Any:
    require_modest(path, b",", 2)
    try:
        return json.loads(read_text(path), object_hook=with_geometry)
    except RecursionError as error:
        raise InputError(TOO_DEEP) from error
    except ValueError as error:
        raise InputError(f"the file is not valid JSON ({error}). Export it again.") from error


def _parse_xml(path: Path, slide: Slide, conventions: Conventions) -> Drawing:
    markup = read_markup(path)
    root = markup.root
    try:
        if root.tag == "annotation":
            return parse_voc(root, slide)
        if root.tag == "ASAP_Annotations":
            return parse_asap(markup, conventions)
        if root.tag == "Annotations" and all(child.find("Coordinates") is None for child in root):
            return parse_imagescope(markup, slide, conventions)
        if root.tag == "annotations" and all(child.tag == "ndpviewstate" for child in root):
            return parse_ndpa(markup, slide, conventions)
    except MALFORMED as error:
        raise InputError(f"one of its shapes is not valid ({error}). Export it again.") from error
    raise InputError(
        f"this XML, which starts with <{root.tag}>, is not that of ASAP, ImageScope, HALO, NDP.view or "
        "Pascal VOC. Export it as one of those, or as GeoJSON."
    )
