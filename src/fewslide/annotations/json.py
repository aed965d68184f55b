"""Reading a JSON annotation file within limits."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from fewslide.annotations.limits import MAX_NESTING, TOO_DEEP, require_within_limits
from fewslide.annotations.shapes import MALFORMED
from fewslide.errors import InputError
from fewslide.files import read_text

JSON_SUFFIXES = (".geojson", ".json")


def read_json_document(path: Path) -> Any:
    require_within_limits(path, b",", 2)
    try:
        return json.loads(read_text(path), object_hook=_with_geometry)
    except RecursionError as error:
        raise InputError(TOO_DEEP) from error
    except ValueError as error:
        raise InputError(f"the file is not valid JSON ({error}). Export it again.") from error


def _with_geometry(item: dict[str, Any]) -> Any:
    """Turn a polygon into a geometry while it is parsed. As lists, it would take 8 times the memory."""
    if item.get("type") in ("Polygon", "MultiPolygon"):
        with suppress(*MALFORMED):  # It is met again by `parse_geojson`, which can say where.
            return geojson_geometry(item)
    return item


def geojson_geometry(value: Any, depth: int = 0) -> shapely.Geometry:
    if isinstance(value, shapely.Geometry):
        return value
    if depth > MAX_NESTING:
        raise InputError(TOO_DEEP)
    if "type" not in value:
        raise ValueError("it has no type")
    if value["type"] == "GeometryCollection":
        return shapely.GeometryCollection([geojson_geometry(part, depth + 1) for part in value["geometries"]])
    if value["type"] == "Polygon" and value["coordinates"]:  # The usual case, the quick way.
        shell, *holes = (shapely.linearrings(np.array(ring, float)[:, :2]) for ring in value["coordinates"])
        return shapely.polygons(shell, holes or None)
    return shapely.force_2d(shapely.geometry.shape(value))
