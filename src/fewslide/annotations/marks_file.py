"""The GeoJSON file of one slide's marks, which QuPath may also open and export over."""

import colorsys
import json
import math
import uuid
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import shapely

from fewslide.annotations.conventions import normalise_name
from fewslide.annotations.formats.qupath import shape_of
from fewslide.annotations.limits import require_plausible
from fewslide.annotations.marks import Mark
from fewslide.annotations.shapes import MALFORMED, WIDTH, Drawing, Shape
from fewslide.errors import InputError
from fewslide.files import read_text

ORDER = "fewslide order"
"""The metadata that says which mark lies over which. QuPath exports objects in an order of its own."""
_WAY_OUT = "It was left as it is. Mend it, or move it away to start this slide's marks afresh."


class _Entry(NamedTuple):
    id: str
    feature: dict[str, Any]
    """As the file has it, so that whatever another program wrote is written back."""
    shape: Shape


class MarksFile:
    """The objects of a marks file, from the lowest to the uppermost."""

    def __init__(self, path: Path) -> None:
        """Read the file. One that is not there has no marks, and a damaged one raises InputError."""
        try:
            features = _features(json.loads(read_text(path))) if path.exists() else ()
            entries = [_entry(feature) for feature in features]
            require_plausible(Drawing([entry.shape for entry in entries]).geometries)
        except InputError as error:
            raise InputError(f"{path}: {error} {_WAY_OUT}") from error
        except (*MALFORMED, RecursionError) as error:
            raise InputError(f"{path}: the file is not valid GeoJSON ({error}). {_WAY_OUT}") from error
        self._entries = sorted(entries, key=lambda entry: entry.shape.marks.get(ORDER, math.inf))

    def __len__(self) -> int:
        return len(self._entries)

    def marks(self, usual_width_px: float) -> list[Mark]:
        """Return what a person drew and gave a class. Every line is a stroke."""
        return [
            Mark(id, shape.name, shape.geometry, shape.stroke_width(usual_width_px))
            for id, _, shape in self._entries
            if shape.name and shape.drawn and not shape.predicted and not shape.geometry.is_empty
        ]

    def change(
        self, add: Sequence[Mark], remove: Collection[str], colours: Mapping[str, Sequence[int]]
    ) -> bool:
        """Remove marks, put those whose ids are not there on top, and return whether anything changed."""
        removed = set(map(_canonical, remove))
        kept = [entry for entry in self._entries if _canonical(entry.id) not in removed]
        present = {_canonical(entry.id) for entry in kept}
        new = {_canonical(mark.id): mark for mark in add if _canonical(mark.id) not in present}
        has_changed = bool(new) or len(kept) < len(self._entries)
        self._entries = kept + [_entry(_feature(mark, colours)) for mark in new.values()]
        return has_changed

    def text(self) -> str:
        lines = []
        for order, (_, feature, _) in enumerate(self._entries):
            properties = feature.get("properties") or {}
            metadata = properties.get("metadata") or {}
            if isinstance(metadata, dict):
                properties = properties | {"metadata": metadata | {ORDER: str(order)}}
            lines.append(json.dumps(feature | {"properties": properties}, ensure_ascii=False))
        return '{"type": "FeatureCollection", "features": [\n' + ",\n".join(lines) + "\n]}\n"


def _canonical(id: str) -> str:
    return id.replace("-", "").lower()


def _features(item: Any) -> Iterator[dict[str, Any]]:
    """Yield the features of any GeoJSON that QuPath exports. Children are taken out of their parents."""
    if isinstance(item, list) or "features" in item:
        for inner in item if isinstance(item, list) else list(item["features"]):
            yield from _features(inner)
    elif "geometry" not in item:
        yield {"type": "Feature", "geometry": item}
    else:
        properties = item.get("properties") or {}
        children = properties.pop("childObjects", None) or properties.pop("children", None) or []
        if properties.get("objectType") != "root":
            yield item
        yield from _features(children)


def _entry(feature: dict[str, Any]) -> _Entry:
    """Parse a feature. One without a UUID gets an id that follows from its class and geometry."""
    is_placed = feature["geometry"] is not None
    shape = shape_of(feature, feature.get("properties") or {}) if is_placed else Shape(shapely.Point(), None)
    try:
        uuid.UUID(id := str(feature.get("id")))
    except ValueError:
        id = str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([shape.name, shape.geometry.wkb_hex])))
    return _Entry(id, feature, shape)


def _feature(mark: Mark, colours: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """Return a mark's feature, with its width written twice.

    QuPath clears the measurements of an edited shape, and keeps metadata only since version 0.5.
    """
    colour = [int(value) for value in colours.get(mark.name) or _colour_by_name(mark.name)]
    properties = {"objectType": "annotation", "classification": {"name": mark.name, "color": colour}}
    if mark.width_px:
        properties |= {"measurements": {WIDTH: mark.width_px}, "metadata": {WIDTH: str(mark.width_px)}}
    geometry = json.loads(shapely.to_geojson(mark.geometry))
    return {"type": "Feature", "id": mark.id, "geometry": geometry, "properties": properties}


def _colour_by_name(name: str) -> list[float]:
    hue = zlib.crc32(ascii(normalise_name(name)).encode()) / 2**32
    return [255 * value for value in colorsys.hsv_to_rgb(hue, 0.9, 0.8)]
