"""Reading QuPath's GeoJSON, in every dialect since version 0.2."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import shapely

from fewslide.annotations.checksum import are_unchanged
from fewslide.annotations.formats.base import AnnotationFormat
from fewslide.annotations.json import JSON_SUFFIXES, geojson_geometry, read_json_document
from fewslide.annotations.limits import MAX_NESTING, TOO_DEEP
from fewslide.annotations.predictions import BOX, CHANGED, CHECKSUM
from fewslide.annotations.shapes import MALFORMED, Drawing, Shape
from fewslide.errors import InputError
from fewslide.slides.writers import PREDICTION_MARK

_MADE_BY_PROGRAM = {"detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject"}


def parse_geojson(document: Any) -> Drawing:
    """Read the shapes of a FeatureCollection, a list of features, one feature, or a bare geometry."""
    drawing = Drawing()
    pending = [(document, 0)]
    while pending:
        item, depth = pending.pop()
        inner: Any = []
        try:
            if depth > MAX_NESTING:
                raise InputError(TOO_DEEP)
            if isinstance(item, list):
                inner = item
            elif isinstance(item, shapely.Geometry) or not {"features", "geometry"} & item.keys():
                drawing.shapes.append(Shape(geojson_geometry(item), None))
            elif "features" in item:
                inner = item["features"]
            else:
                properties = item.get("properties") or {}
                inner = properties.get("childObjects") or properties.get("children") or []
                if item["geometry"] is not None and properties.get("objectType") != "root":
                    drawing.shapes.append(shape_of(item, properties))
            pending += ((child, depth + 1) for child in reversed(inner))
        except MALFORMED as error:
            raise InputError(
                f"shape {len(drawing.shapes) + 1} is not GeoJSON as QuPath writes it ({error}). "
                "Export the annotations again with File > Export objects as GeoJSON."
            ) from error
    _mark_changed(drawing)
    return drawing


def _mark_changed(drawing: Drawing) -> None:
    """Mark the predictions that no longer fit their checksum, before anything else moves or renames them."""
    if checked := {index: shape for index, shape in enumerate(drawing.shapes) if CHECKSUM in shape.marks}:
        shapes = checked.values()
        unchanged = are_unchanged(
            np.array([shape.geometry for shape in shapes]),
            [shape.name for shape in shapes],
            np.array([shape.marks[CHECKSUM] for shape in shapes]),
        )
        for index, shape in compress(checked.items(), ~unchanged):
            drawing.shapes[index] = shape._replace(marks={**shape.marks, CHANGED: 1})


def shape_of(feature: Mapping[str, Any], properties: Mapping[str, Any]) -> Shape:
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    measurements = properties.get("measurements") or {}
    if not isinstance(measurements, dict):
        measurements = {entry["name"]: entry.get("value") for entry in measurements}
    metadata = properties.get("metadata")
    stated = measurements | (metadata if isinstance(metadata, dict) else {})
    marks = {key: float(value) for key, value in stated.items() if key.startswith("fewslide")}
    if PREDICTION_MARK in marks and ("confidence" in stated or kind in _MADE_BY_PROGRAM):
        marks[BOX] = 1  # 0.2.0 did not write it.
    name = _class_name(properties.get("classification"))
    return Shape(
        geojson_geometry(feature["geometry"]),
        name,
        kind not in _MADE_BY_PROGRAM,
        PREDICTION_MARK in marks,
        marks,
        is_ruler="arrowhead" in stated,
    )


def _class_name(classification: Any) -> str | None:
    if not classification or isinstance(classification, str):
        return classification or None
    if isinstance(classification, list):
        return ": ".join(classification)
    names = classification.get("names") or []
    names = [names] if isinstance(names, str) else list(names)
    while not classification.get("names") and classification.get("name") is not None:
        names.insert(0, str(classification["name"]))
        classification = classification.get("parentClass") or {}
    return ": ".join(names) or None


FORMAT = AnnotationFormat(
    "GeoJSON",
    JSON_SUFFIXES,
    read_json_document,
    recognises=lambda _: True,
    parse=lambda document, *_: parse_geojson(document),
)
