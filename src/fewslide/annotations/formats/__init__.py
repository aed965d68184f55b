"""The registry of formats that hold shapes. To add one, write a module with a `FORMAT`, and name it here."""

from importlib import import_module
from pathlib import Path

from fewslide.annotations.formats.base import AnnotationFormat

_MODULES = (  # The first that recognises a file reads it.
    "coco",
    "createml",
    "labelme",
    "qupath",  # It takes any JSON, so other JSON formats come before it.
    "asap",
    "imagescope",
    "ndpa",
    "cvat",
    "voc",
    "yolo",
)
ANNOTATION_FORMATS: dict[str, AnnotationFormat] = {
    name: import_module(f"{__name__}.{name}").FORMAT for name in _MODULES
}
MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
"""Masks hold no shapes. `annotations.masks` reads them."""
_SHAPE_SUFFIXES = dict.fromkeys(suffix for each in ANNOTATION_FORMATS.values() for suffix in each.suffixes)
ANNOTATION_SUFFIXES = (*_SHAPE_SUFFIXES, *MASK_SUFFIXES)
"""Of several files for one slide, `init` prefers the earliest type."""


def formats_for(path: Path) -> list[AnnotationFormat]:
    """Return the formats that a file may have, by its suffix."""
    return [each for each in ANNOTATION_FORMATS.values() if path.suffix.lower() in each.suffixes]


def class_list_of(path: Path) -> Path | None:
    """Return the file that names the classes of an annotation file that only numbers them, if it has one."""
    return next((each.class_list(path) for each in formats_for(path) if each.class_list), None)
