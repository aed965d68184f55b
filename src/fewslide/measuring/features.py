"""Reading a GeoJSON file that `predict` wrote and nobody edited. It has a feature on each line."""

import json
from collections.abc import Iterator, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from fewslide.measuring.layers import Objects
from fewslide.study.settings import UNREADABLE

_BATCH = 5000
_FEATURE = '{"type":"Feature",'


def read_objects(path: Path, classes: Sequence[str]) -> Objects:
    """Read a detector's objects a batch at a time, so that only their numbers stay in memory."""
    indices, parts = {name: index for index, name in enumerate(classes)}, []
    for batch in feature_batches(path, _BATCH):
        if features := [each for each in batch if class_of(each) != UNREADABLE]:
            xy, counts = outer_rings(features)
            owners = np.repeat(np.arange(len(counts)), counts)
            found = Objects.of(
                shapely.polygons(shapely.linearrings(xy, indices=owners)),
                np.array([indices[class_of(feature)] for feature in features]),
                np.array([feature["properties"]["measurements"]["confidence"] for feature in features]),
            )
            parts.append(found)
    objects = Objects.joined(parts)
    return objects[objects.distinct()]


def read_unreadable(path: Path) -> list[shapely.Geometry]:
    """Return the parts of the slide that could not be read."""
    features = (json.loads(line) for line in _features(path) if UNREADABLE in line)
    return [shapely.geometry.shape(each["geometry"]) for each in features if class_of(each) == UNREADABLE]


def feature_batches(path: Path, size: int) -> Iterator[list[dict[str, Any]]]:
    """Yield the parsed features, this many at a time."""
    return (json.loads(f"[{','.join(lines)}]") for lines in batched(_features(path), size, strict=False))


def outer_rings(features: Sequence[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 2) corners of all outlines, one after the other, and how many each has."""
    rings = [feature["geometry"]["coordinates"][0] for feature in features]
    xy = np.fromiter(chain.from_iterable(chain.from_iterable(rings)), float).reshape(-1, 2)
    return xy, np.array(list(map(len, rings)))


def _features(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8") as file:
        for line in file:
            if (start := line.find(_FEATURE)) >= 0:
                yield line[start:-2] if line.endswith(",\n") else line[start:].removesuffix("]}\n")


def class_of(feature: dict[str, Any]) -> str:
    return feature["properties"]["classification"]["name"]
