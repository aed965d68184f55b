"""Reading an annotation file of any format."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache

from fewslide.annotations.asap import parse_asap
from fewslide.annotations.coco import CocoFile
from fewslide.annotations.conventions import Conventions
from fewslide.annotations.createml import CreateMLFile
from fewslide.annotations.cvat import CvatFile
from fewslide.annotations.image_index import ImageIndex
from fewslide.annotations.imagescope import parse_imagescope
from fewslide.annotations.labelme import parse_labelme
from fewslide.annotations.limits import TOO_DEEP, require_modest, require_plausible
from fewslide.annotations.markup import Markup, read_markup
from fewslide.annotations.ndpa import parse_ndpa
from fewslide.annotations.placing import place
from fewslide.annotations.qupath import parse_geojson, with_geometry
from fewslide.annotations.shapes import MALFORMED, Drawing
from fewslide.annotations.strokes import join_strokes
from fewslide.annotations.voc import parse_voc
from fewslide.annotations.yolo import read_yolo
from fewslide.errors import InputError
from fewslide.files import read_text
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import Slide

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
_JSON_SUFFIXES, _XML_SUFFIXES = (".geojson", ".json"), (".xml", ".annotations", ".ndpa")
ANNOTATION_SUFFIXES = (*_JSON_SUFFIXES, *_XML_SUFFIXES, ".txt", *MASK_SUFFIXES)

_INDEXED_FROM_BYTES = 16_000
"""A smaller file is parsed again for each image, which costs little."""
_indexes = LRUCache[tuple[Path, int, int], ImageIndex](32)
_indexes_lock = threading.Lock()


def read_drawing(
    path: Path, slide: Slide, classes: Sequence[str] | Conventions, outlines: bool = False
) -> Drawing:
    """The file's shapes in the slide's level-0 pixels. With `outlines`, bounding boxes are refused."""
    conventions = classes if isinstance(classes, Conventions) else Conventions(classes)
    try:
        with np.errstate(all="ignore"):  # Coordinates that are no numbers are named below.
            drawing = _parse(path, slide, conventions, outlines)
        require_plausible(drawing.geometries)
    except MemoryError as error:
        raise InputError(
            "it does not fit in memory. Export the annotations alone, without detections."
        ) from error
    boxed = {shape.name for shape in drawing.shapes if shape.is_box}
    if outlines and any(not conventions.is_region(n) and conventions.value(n) != UNLABELLED for n in boxed):
        raise InputError("it holds boxes, but segmentation needs outlines or a mask.")
    drawing.shapes = join_strokes(drawing.shapes)
    place(drawing, slide, conventions.origin)
    return drawing


def listed_images(path: Path) -> list[str]:
    """The images that a COCO, CreateML or CVAT file names, as it spells them. Empty for any other file."""
    try:
        document = _load(path)
    except InputError:
        return []
    return list(document.images) if isinstance(document, ImageIndex) else []


def _parse(path: Path, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
    if path.suffix.lower() == ".txt":
        return read_yolo(path, slide, conventions.classes)
    document = _load(path)
    if isinstance(document, ImageIndex):
        with _expecting(document.format):
            return document.drawing(slide, outlines)
    if isinstance(document, Markup):
        return _parse_xml(document, slide, conventions)
    if isinstance(document, dict) and "shapes" in document:
        with _expecting("LabelMe JSON"):
            return parse_labelme(document, slide, conventions)
    return parse_geojson(document)


@contextmanager
def _expecting(format: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise InputError(f"the file is not valid {format} ({error!r}). Export it again.") from error


def _load(path: Path) -> Any:
    """The file's JSON or XML or, if it serves many images, their index, which is made only once."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"the file cannot be read ({error.strerror}).") from error
    key = (path.absolute(), status.st_mtime_ns, status.st_size)
    with _indexes_lock:
        if key in _indexes:
            return _indexes[key]
    document = _indexed(_read_document(path))
    if (
        isinstance(document, ImageIndex)
        and len(document.images) > 1
        and status.st_size >= _INDEXED_FROM_BYTES
    ):
        with _indexes_lock:
            _indexes[key] = document
    return document


def _read_document(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix in _XML_SUFFIXES:
        return read_markup(path)
    if suffix not in _JSON_SUFFIXES:
        raise InputError(
            f"annotations of type {suffix!r} are not read. Give one of {', '.join(ANNOTATION_SUFFIXES)}. "
            "From QuPath, export the objects as GeoJSON without compression."
        )
    require_modest(path, b",", 2)
    try:
        return json.loads(read_text(path), object_hook=with_geometry)
    except RecursionError as error:
        raise InputError(TOO_DEEP) from error
    except ValueError as error:
        raise InputError(f"the file is not valid JSON ({error}). Export it again.") from error


def _indexed(document: Any) -> Any:
    """The index of a document that lists images, and any other document as it is."""
    if isinstance(document, dict) and "images" in document:
        with _expecting(CocoFile.format):
            return CocoFile(document)
    if (
        isinstance(document, list)
        and document
        and isinstance(document[0], dict)
        and "annotations" in document[0]
    ):
        with _expecting(CreateMLFile.format):
            return CreateMLFile(document)
    if (
        isinstance(document, Markup)
        and document.root.tag == "annotations"
        and document.root.findall("image[@name]") + document.root.findall("track")
    ):
        with _expecting(CvatFile.format):
            return CvatFile(document.root)
    return document


def _parse_xml(markup: Markup, slide: Slide, conventions: Conventions) -> Drawing:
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
        f"this XML, which starts with <{root.tag}>, is not that of ASAP, ImageScope, HALO, NDP.view, CVAT or "
        "Pascal VOC. Export it as one of those, or as GeoJSON."
    )
