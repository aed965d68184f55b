"""QuPath's GeoJSON, in every dialect since version 0.2."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.errors import ShapelyError

from fewslide.annotations.shapes import Drawing, Shape
from fewslide.errors import InputError
from fewslide.slides.writers import PREDICTION_MARK

_MADE_BY_PROGRAM = {"detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject"}


def parse_geojson(document: Any) -> Drawing:
    """Take a FeatureCollection, a list of features, one feature, or a bare geometry."""
    drawing = Drawing()
    pending = [document]
    while pending:
        item = pending.pop()
        try:
            if isinstance(item, list):
                pending += reversed(item)
            elif "features" in item:
                pending += reversed(item["features"])
            elif "geometry" not in item:
                drawing.shapes.append(Shape(_geometry(item), None))
            else:
                properties = item.get("properties") or {}
                pending += reversed(properties.get("childObjects") or properties.get("children") or [])
                if item["geometry"] is not None and properties.get("objectType") != "root":
                    drawing.shapes.append(_shape(item, properties))
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError, ShapelyError) as error:
            raise InputError(
                f"shape {len(drawing.shapes) + 1} is not GeoJSON as QuPath writes it ({error}). "
                "Export the annotations again with File > Export objects as GeoJSON."
            ) from error
    return drawing


def _shape(feature: Mapping[str, Any], properties: Mapping[str, Any]) -> Shape:
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    measurements = properties.get("measurements") or {}
    measured = measurements if isinstance(measurements, dict) else [entry["name"] for entry in measurements]
    name = _class_name(properties.get("classification"))
    return Shape(
        _geometry(feature["geometry"]), name, kind not in _MADE_BY_PROGRAM, PREDICTION_MARK in measured
    )


def _geometry(value: Mapping[str, Any]) -> shapely.Geometry:
    with np.errstate(invalid="ignore"):
        geometry = shapely.geometry.shape(value)
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise ValueError("a coordinate is not a number")
    return geometry


def _class_name(classification: Any) -> str | None:
    if not classification or isinstance(classification, str):
        return classification or None
    names = list(classification.get("names") or [])
    while classification and "name" in classification:
        names.insert(0, classification["name"])
        classification = classification.get("parentClass")
    return ": ".join(names) or None


def predicted_feature(
    geometry: shapely.Geometry, name: str, colour: Sequence[int], kind: str, measurements: Mapping[str, float]
) -> str:
    """One feature as text. Our mark is a measurement, since those survive a round trip through QuPath."""
    properties = {
        "objectType": kind,
        "classification": {"name": name, "color": list(colour)},
        "measurements": {**measurements, PREDICTION_MARK: 1},
    }
    text = json.dumps(properties, ensure_ascii=False, allow_nan=False)
    return f'{{"type":"Feature","geometry":{shapely.to_geojson(geometry)},"properties":{text}}}'


def write_geojson(path: Path, features: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for index, feature in enumerate(features):
            file.write(",\n" * bool(index) + feature)
        file.write("]}\n")
