"""Telling from a TIFF's metadata whether its three planes are red, green and blue."""

import re
from typing import Any
from xml.etree.ElementTree import Element

from fewslide.slides.formats.base import not_brightfield

_DYES = re.compile(
    r"dapi|hoechst|fitc|tritc|[gyrc]fp|\bcy ?\d|alexa|\baf ?\d{3}|opal|texas|cherry|rhodamine|fluor",
    re.IGNORECASE,
)
_OME_COLOURS = {0xFF0000: "r", 0x00FF00: "g", 0x0000FF: "b"}


def rgb_order(series: Any, ome: Element | None) -> list[int] | None:
    """Return which of a series' three planes are red, green and blue, or None if it is a stack.

    Raises InputError if the file says that they are fluorescence.
    """
    channels = [] if ome is None else [channel.attrib for channel in ome.findall("{*}Channel")]
    labels = (series.parent.imagej_metadata or {}).get("Labels", [])
    names = [channel.get("Name", "") for channel in channels] or list(labels)
    said = " ".join([*names, *(value for channel in channels for value in channel.values())])
    has_dye = any("Fluor" in channel or "ExcitationWavelength" in channel for channel in channels)
    if has_dye or _DYES.search(said) or series.parent.is_qpi:  # A brightfield QPTIFF has RGB pages.
        raise not_brightfield("three channels of fluorescence")
    named = [name[0].lower() for name in names if name.lower() in ("r", "g", "b", "red", "green", "blue")]
    shown = [_OME_COLOURS.get(int(channel.get("Color", -1)) >> 8 & 0xFFFFFF, "") for channel in channels]
    for colours in (named, shown):
        if sorted(colours) == ["b", "g", "r"]:
            return [colours.index(colour) for colour in "rgb"]
    return None if {"Z", "T"} & set(series.axes) else [0, 1, 2]
