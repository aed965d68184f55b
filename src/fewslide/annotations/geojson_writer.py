"""Writing GeoJSON that QuPath accepts."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from fewslide.annotations.checksum import checksums
from fewslide.annotations.predictions import BOX, CHECKSUM
from fewslide.annotations.shapes import owned_polygons
from fewslide.slides.writers import PREDICTION_MARK

GRID_PX = 0.01
"""The grid to which QuPath snaps. Since 0.6, it refuses a whole file if one polygon breaks on it."""
_MIN_WIDTH_PX = 4 * GRID_PX
_MAX_SNAPS = 5
_SEPARATOR = ",\n"
_BLANK = "\0"
"""It stands for a value that is filled in later."""


def snap_to_grid(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return valid polygons on QuPath's grid, and the index of the geometry that each comes from.

    Spikes and slivers that are too thin for the grid are dropped, which may split a polygon.
    """
    if _are_boxes(geometries):  # Rounding cannot break a box, and is many times faster.
        polygons, owners = shapely.box(*shapely.bounds(geometries).round(2).T), np.arange(len(geometries))
    else:
        polygons, owners = _snapped(geometries)
    wide = 2 * shapely.area(polygons) > _MIN_WIDTH_PX * shapely.length(polygons)
    return polygons[wide], owners[wide]


def _are_boxes(geometries: np.ndarray) -> bool:
    """Return whether all geometries are upright rectangles of four corners."""
    if not (shapely.get_num_coordinates(geometries) == 5).all():
        return False
    left, top, right, bottom = shapely.bounds(geometries).T
    return np.allclose(shapely.area(geometries), (right - left) * (bottom - top), rtol=1e-12, atol=1e-7)


def _snapped(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    polygons, owners = owned_polygons(geometries)
    unsettled = np.ones(len(polygons), bool)
    for _ in range(_MAX_SNAPS):  # Snapping bends edges, which may bring them too near another vertex.
        before = shapely.get_num_coordinates(polygons)
        # GEOS skips a geometry that remembers being on the grid, so it is made to forget.
        polygons[unsettled] = shapely.set_precision(shapely.set_precision(polygons[unsettled], GRID_PX), 0)
        unsettled = shapely.get_num_coordinates(polygons) != before
        polygons, wholes = shapely.get_parts(polygons, return_index=True)
        owners, unsettled = owners[wholes], unsettled[wholes]
    return polygons, owners


def predicted_features(
    geometries: np.ndarray,
    classes: np.ndarray,
    names: Sequence[str],
    colours: Sequence[Sequence[int]],
    kind: str = "annotation",
    measurements: Mapping[str, np.ndarray] | None = None,
) -> Iterator[str]:
    """Return the features of predicted shapes, whose `classes` are indices into `names` and `colours`.

    Each of the `measurements` has a value for each geometry.
    Our mark and the checksum are written twice. QuPath clears the measurements of a shape whose outline is
    edited, and keeps its metadata; other tools may keep the measurements alone.
    """
    polygons, owners = snap_to_grid(geometries)
    indices = classes[owners].tolist()
    sums = _numbers(checksums(polygons, [names[index] for index in indices]))
    columns = {name: _numbers(values[owners]) for name, values in (measurements or {}).items()}
    measured = dict.fromkeys(columns, _BLANK) | {PREDICTION_MARK: 1, CHECKSUM: _BLANK}
    metadata = {PREDICTION_MARK: "1", CHECKSUM: _BLANK} | ({BOX: "1"} if "confidence" in columns else {})
    forms = [
        _form(name, colour, kind, measurements=measured, metadata=metadata)
        for name, colour in zip(names, colours, strict=True)
    ]
    rows = zip(_geometry_texts(polygons), *columns.values(), sums, [f'"{s}"' for s in sums], strict=True)
    return (forms[index] % row for index, row in zip(indices, rows, strict=True))


def predicted_feature(
    geometry: shapely.Geometry, name: str, colour: Sequence[int], kind: str, measurements: Mapping[str, float]
) -> str:
    """Return the text that `write_geojson` takes for one predicted shape."""
    only = np.array([geometry]), np.array([0])
    columns = {key: np.array([value]) for key, value in measurements.items()}
    return _SEPARATOR.join(predicted_features(*only, [name], [colour], kind, columns))


def feature(
    geometry: shapely.Geometry, name: str, colour: Sequence[int], kind: str, measurements: Mapping[str, float]
) -> str:
    """Return the text that `write_geojson` takes for one shape that is no prediction."""
    polygons, _ = snap_to_grid(np.array([geometry]))
    form = _form(name, colour, kind, measurements=measurements)
    return _SEPARATOR.join(form % text for text in _geometry_texts(polygons))


def _form(name: str, colour: Sequence[int], kind: str, **more: Any) -> str:
    """Return a feature's text, with %s for its geometry and for each blank value."""
    properties = {"objectType": kind, "classification": {"name": name, "color": list(colour)}, **more}
    text = json.dumps(properties, ensure_ascii=False, allow_nan=False)
    text = text.replace("%", "%%").replace(json.dumps(_BLANK), "%s")
    return f'{{"type":"Feature","geometry":%s,"properties":{text}}}'


def _numbers(values: np.ndarray) -> list[str]:
    """Return each of a row of numbers as JSON."""
    return json.dumps(values.tolist(), allow_nan=False)[1:-1].split(", ") if len(values) else []


def _geometry_texts(polygons: np.ndarray) -> list[str]:
    if not _are_boxes(polygons):
        return shapely.to_geojson(polygons).tolist()
    return [
        f'{{"type":"Polygon","coordinates":[[[{x0},{y0}],[{x0},{y1}],[{x1},{y1}],[{x1},{y0}],[{x0},{y0}]]]}}'
        for x0, y0, x1, y1 in zip(*map(_numbers, shapely.bounds(polygons).T), strict=True)
    ]


def write_geojson(path: Path, features: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for index, text in enumerate(filter(None, features)):  # A sliver leaves no text.
            file.write(_SEPARATOR * bool(index) + text)
        file.write("]}\n")
