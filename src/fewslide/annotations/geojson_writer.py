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


def snap_to_grid(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return valid polygons on QuPath's grid, and the index of the geometry that each comes from.

    Spikes and slivers that are too thin for the grid are dropped, which may split a polygon.
    """
    polygons, owners = owned_polygons(geometries)
    unsettled = np.ones(len(polygons), bool)
    for _ in range(_MAX_SNAPS):  # Snapping bends edges, which may bring them too near another vertex.
        before = shapely.get_num_coordinates(polygons)
        # GEOS skips a geometry that remembers being on the grid, so it is made to forget.
        polygons[unsettled] = shapely.set_precision(shapely.set_precision(polygons[unsettled], GRID_PX), 0)
        unsettled = shapely.get_num_coordinates(polygons) != before
        polygons, wholes = shapely.get_parts(polygons, return_index=True)
        owners, unsettled = owners[wholes], unsettled[wholes]
    wide = 2 * shapely.area(polygons) > _MIN_WIDTH_PX * shapely.length(polygons)
    return polygons[wide], owners[wide]


def predicted_features(
    geometries: np.ndarray,
    classes: np.ndarray,
    names: Sequence[str],
    colours: Sequence[Sequence[int]],
    kind: str = "annotation",
    measurements: Sequence[Mapping[str, float]] = (),
) -> Iterator[str]:
    """Yield the features of predicted shapes, whose `classes` are indices into `names` and `colours`.

    Our mark and the checksum are written twice. QuPath clears the measurements of a shape whose outline is
    edited, and keeps its metadata; other tools may keep the measurements alone.
    """
    polygons, owners = snap_to_grid(geometries)
    indices = classes[owners].tolist()
    sums = checksums(polygons, [names[index] for index in indices]).tolist()
    for polygon, owner, index, checksum in zip(polygons, owners, indices, sums, strict=True):
        measured = {**(measurements[owner] if measurements else {}), PREDICTION_MARK: 1, CHECKSUM: checksum}
        metadata = {PREDICTION_MARK: "1", CHECKSUM: str(checksum)}
        if "confidence" in measured:
            metadata[BOX] = "1"
        yield _text(polygon, names[index], colours[index], kind, measurements=measured, metadata=metadata)


def predicted_feature(
    geometry: shapely.Geometry, name: str, colour: Sequence[int], kind: str, measurements: Mapping[str, float]
) -> str:
    """Return the text that `write_geojson` takes for one predicted shape."""
    only = np.array([geometry]), np.array([0])
    return _SEPARATOR.join(predicted_features(*only, [name], [colour], kind, [measurements]))


def feature(
    geometry: shapely.Geometry, name: str, colour: Sequence[int], kind: str, measurements: Mapping[str, float]
) -> str:
    """Return the text that `write_geojson` takes for one shape that is no prediction."""
    polygons, _ = snap_to_grid(np.array([geometry]))
    return _SEPARATOR.join(_text(each, name, colour, kind, measurements=measurements) for each in polygons)


def _text(polygon: shapely.Geometry, name: str, colour: Sequence[int], kind: str, **more: Any) -> str:
    properties = {"objectType": kind, "classification": {"name": name, "color": list(colour)}, **more}
    text = json.dumps(properties, ensure_ascii=False, allow_nan=False)
    return f'{{"type":"Feature","geometry":{shapely.to_geojson(polygon)},"properties":{text}}}'


def write_geojson(path: Path, features: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for index, text in enumerate(filter(None, features)):  # A sliver leaves no text.
            file.write(_SEPARATOR * bool(index) + text)
        file.write("]}\n")
