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
    for lines in batched(_features(path), _BATCH, strict=False):
        features = [each for each in json.loads(f"[{','.join(lines)}]") if _class(each) != UNREADABLE]
        if features:
            rings = [feature["geometry"]["coordinates"][0] for feature in features]
            xy = np.fromiter(chain.from_iterable(chain.from_iterable(rings)), float).reshape(-1, 2)
            owners = np.repeat(np.arange(len(rings)), list(map(len, rings)))
            found = Objects.of(
                shapely.polygons(shapely.linearrings(xy, indices=owners)),
                np.array([indices[_class(feature)] for feature in features]),
                np.array([feature["properties"]["measurements"]["confidence"] for feature in features]),
            )
            parts.append(found)
    objects = Objects.joined(parts)
    return objects[objects.distinct()]


def read_unreadable(path: Path) -> list[shapely.Geometry]:
    """Return the parts of the slide that could not be read."""
    features = (json.loads(line) for line in _features(path) if UNREADABLE in line)
    return [shapely.geometry.shape(each["geometry"]) for each in features if _class(each) == UNREADABLE]


def _features(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8") as file:
        for line in file:
            if (start := line.find(_FEATURE)) >= 0:
                yield line[start:-2] if line.endswith(",\n") else line[start:].removesuffix("]}\n")


def _class(feature: dict[str, Any]) -> str:
    return feature["properties"]["classification"]["name"]
