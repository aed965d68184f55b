"""Reading an annotation file of any format."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.formats import ANNOTATION_SUFFIXES, formats_for
from fewslide.annotations.formats.base import AnnotationFormat, ImageIndex
from fewslide.annotations.limits import require_plausible
from fewslide.annotations.placing import place
from fewslide.annotations.shapes import MALFORMED, Drawing
from fewslide.annotations.strokes import join_strokes
from fewslide.annotations.xml import XmlDocument
from fewslide.errors import InputError
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import Slide

_INDEXED_FROM_BYTES = 16_000
"""The smallest file whose index is cached. A smaller one is cheap to parse again."""
_indexes = LRUCache[tuple[Path, int, int], tuple[AnnotationFormat, ImageIndex]](32)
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
    """Return the images that a file such as COCO's lists, as it spells them. Most formats list none."""
    try:
        _, document = _load(path)
    except InputError:
        return []
    return list(document.images) if isinstance(document, ImageIndex) else []


def _parse(path: Path, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
    format, document = _load(path)
    try:
        return format.parse(document, slide, conventions, outlines)
    except MALFORMED as error:
        if isinstance(document, XmlDocument):
            raise InputError(f"one of its shapes is not valid ({error}). Export it again.") from error
        raise _invalid(format, error) from error


def _load(path: Path) -> tuple[AnnotationFormat, Any]:
    """Return a file's format, and its document or index. The index of a large file is made only once."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"the file cannot be read ({error.strerror}).") from error
    key = (path.absolute(), status.st_mtime_ns, status.st_size)
    with _indexes_lock:
        if key in _indexes:
            return _indexes[key]
    format, document = _recognise(path)
    if not format.index:
        return format, document
    try:
        index = format.index(document)
    except MALFORMED as error:
        raise _invalid(format, error) from error
    if len(index.images) > 1 and status.st_size >= _INDEXED_FROM_BYTES:
        with _indexes_lock:
            _indexes[key] = format, index
    return format, index


def _recognise(path: Path) -> tuple[AnnotationFormat, Any]:
    """Return the first format that recognises a file, and the file's document."""
    if not (formats := formats_for(path)):
        raise InputError(
            f"annotations of type {path.suffix.lower()!r} are not read. "
            f"Give one of {', '.join(ANNOTATION_SUFFIXES)}. "
            "From QuPath, export the objects as GeoJSON without compression."
        )
    documents: dict[Callable[[Path], Any], Any] = {}
    for format in formats:
        if format.load not in documents:
            documents[format.load] = format.load(path)
        if format.recognises(document := documents[format.load]):
            return format, document
    *others, last = (tool for format in formats for tool in format.tools or [format.name])
    known = f"{', '.join(others)} or {last}" if others else last
    is_xml = isinstance(document, XmlDocument)
    content = f"this XML, which starts with <{document.root.tag}>," if is_xml else "its content"
    raise InputError(f"{content} is not that of {known}. Export it as one of those, or as GeoJSON.")


def _invalid(format: AnnotationFormat, error: Exception) -> InputError:
    return InputError(f"the file is not valid {format.name} ({error!r}). Export it again.")
