"""The registry of slide formats. To add one, write a module with a `FORMAT`, and name it in `_MODULES`."""

from importlib import import_module
from pathlib import Path

from fewslide.slides.formats.base import SlideFormat

_MODULES = (
    "flat",
    "tiff",
    "openslide",
    "dicom",
    "czi",
    "vsi",
)
SLIDE_FORMATS: dict[str, SlideFormat] = {
    name: import_module(f"{__name__}.{name}").FORMAT for name in _MODULES
}
SLIDE_SUFFIXES = tuple(suffix for each in SLIDE_FORMATS.values() for suffix in each.suffixes)
_BY_SUFFIX = {
    suffix: each for each in SLIDE_FORMATS.values() for suffix in (*each.suffixes, *each.part_suffixes)
}


def format_of(path: Path) -> SlideFormat:
    """Return the format of a file by its suffix. OpenSlide gets any other, since it goes by the content."""
    return _BY_SUFFIX.get(path.suffix.lower(), SLIDE_FORMATS["openslide"])
