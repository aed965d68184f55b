"""Reading the pixel size from the metadata of TIFF and other images."""

import json
import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

PixelSize = tuple[float, float]
"""Width and height, in µm."""

PLAUSIBLE_MPP = (0.04, 40.0)
INCH = 25400.0
_PRINT_DPI = (
    *(720, 750, 800, 900, 960, 1000, 1200, 1440, 1500, 1600, 1800, 2000),
    *(2400, 2880, 3000, 3200, 3600, 4000, 4800, 5760, 6400, 7200, 9600),
)
"""The usual settings of printers and document scanners. Lower ones are outside PLAUSIBLE_MPP anyway."""
_COARSEST_PICTURE_MPP = 10.0
_TIFF_UNITS = {2: INCH, 3: 1e4, 4: 1e3, 5: 1.0}
_UNITS = {
    r"p(ico)?m(et(er|re)s?)?": 1e-6,
    r"å|(a|å)ngstr(o|ö)ms?": 1e-4,
    r"n(ano)?m(et(er|re)s?)?": 1e-3,
    r"(u|â?μ|\\u00b5|\\u03bc|\?|\ufffd)m|micro(ns?|met(er|re)s?)|u|μ": 1.0,  # With µ in a wrong encoding.
    r"m(illi)?m(et(er|re)s?)?": 1e3,
    r"c(enti)?m(et(er|re)s?)?": 1e4,
    r"d(eci)?m(et(er|re)s?)?": 1e5,
    r"m(et(er|re)s?)?": 1e6,
    r"thou": INCH / 1000,
    r"pt": INCH / 72,
    r"li": INCH / 12,
    r"in(ch(es)?)?": INCH,
    r"ft": INCH * 12,
}
_NUMBER = r"(\d*[.,]?\d+(?:e[-+]?\d+)?)"
_MPP_FIELD = r"\b(?:mpp|microns?[ _]?per[ _]?pixel|pixel[ _]?size[ _]?(?:um|microns))"


def is_plausible(mpp: float | None) -> bool:
    """Return whether a microscope or a scanner could have this resolution."""
    return mpp is not None and PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


def pixel_size(width: Any, height: Any, unit: float = 1.0) -> PixelSize | None:
    """Return the size in µm, or None if `width` is no positive number. A missing height equals the width."""
    x, y = _positive(width) * unit, _positive(height) * unit
    return (x, y or x) if x else None


def of_picture(dpi: Any) -> PixelSize | None:
    """Return the pixel size from a PNG's, JPEG's or BMP's dpi, if that is plausible for a microscope."""
    if not dpi or any(round(_positive(each) / unit) == 0xFFFF for each in dpi for unit in (1, 2.54)):
        return None  # JPEG has no room for a higher density, so this one was clipped.
    size = _of_density(dpi[0], dpi[1], INCH)
    return size if size and PLAUSIBLE_MPP[0] <= min(size) <= _COARSEST_PICTURE_MPP else None


def of_tiff(page: Any, ome: Mapping[str, str]) -> PixelSize | None:
    """Return the size that a TIFF states. `ome` holds the attributes of its OME Pixels element, if any."""
    # Only the first page of a file has the description that ImageJ or tifffile wrote.
    description = page.description or page.parent.pages.first.description
    fields = _fields(description)
    found = [_of_ome(ome), _of_tags(page, fields), _of_ome(fields), _of_text(description, page)]
    stated = [size for size in found if size]
    return next((size for size in stated if is_plausible(size[0])), stated[0] if stated else None)


def _microns(unit: object) -> float:
    """Return a unit's length in µm, or 0 if it is no length, as for "pixel"."""
    name = unicodedata.normalize("NFKC", str(unit)).strip().casefold()
    return next((length for spelling, length in _UNITS.items() if re.fullmatch(spelling, name)), 0.0)


def _positive(value: Any) -> float:
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
    except TypeError, ValueError, ZeroDivisionError:
        return 0.0
    return number if 0 < number < math.inf else 0.0


def _of_density(across: Any, down: Any, unit: float) -> PixelSize | None:
    """Return the pixel size from pixels per `unit`, or None if that is a usual setting of printers."""
    size = pixel_size(*(unit / count if count else 0 for count in map(_positive, (across, down))))
    if size and any(math.isclose(INCH / size[0], dpi, rel_tol=1e-3) for dpi in _PRINT_DPI):
        return None
    return size


def _fields(description: str) -> Mapping[str, Any]:
    """Return the fields of a description that ImageJ or tifffile wrote."""
    if description.startswith(("ImageJ=", "SCIFIO=")):
        return dict(re.findall(r"^(\w+)=(.*)$", description, re.MULTILINE))
    try:
        return json.loads(description) if description.startswith("{") else {}
    except ValueError:
        return {}


def _of_ome(fields: Mapping[str, Any]) -> PixelSize | None:
    x_unit = fields.get("PhysicalSizeXUnit", "µm")
    units = x_unit, fields.get("PhysicalSizeYUnit", x_unit)
    sides = (_positive(fields.get(f"PhysicalSize{axis}")) for axis in "XY")
    return pixel_size(*(side * _microns(unit) for side, unit in zip(sides, units, strict=True)))


def _of_tags(page: Any, fields: Mapping[str, Any]) -> PixelSize | None:
    """Return the size from the resolution tags, whose unit ImageJ keeps in the description."""
    ratios = (page.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY")
    across, down = (
        ratio[0] / (ratio[1] or math.inf) if isinstance(ratio, tuple) else ratio for ratio in ratios
    )
    if unit := _microns(fields.get("unit")):
        return _of_density(across, down * unit / (_microns(fields.get("yunit")) or unit), unit)
    return _of_density(across, down, _TIFF_UNITS.get(int(page.resolutionunit), 0))


def _of_text(description: str, page: Any) -> PixelSize | None:
    """Return the size from a field such as Aperio's "MPP = 0.25" or Akoya's <PixelSizeMicrons>."""
    if description.startswith("Aperio"):
        # Thumbnails and shrunken copies keep the scan's MPP.
        head = re.sub(r"\(\d+x\d+\)|->\s*\d+x\d+", "", description.partition("|")[0])
        sizes = re.findall(r"\d+x\d+", head)
        if sizes and f"{page.imagewidth}x{page.imagelength}" not in sizes:
            return None
    width, height = (
        re.search(rf"{_MPP_FIELD}{axis}\"?\s*[=:>]\s*\"?{_NUMBER}", description, re.IGNORECASE)
        for axis in ("(?:[-_ ]?x)?", "[-_ ]?y")
    )
    return pixel_size(width and width[1], height and height[1])
