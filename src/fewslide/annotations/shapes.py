"""Shapes as a file holds them, before their classes are matched to a study's."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely
from shapely import Geometry


class Shape(NamedTuple):
    geometry: Geometry
    name: str | None
    """The class as the file spells it."""
    drawn: bool = True
    """False for what a program made: QuPath's detections, cells and tiles."""
    predicted: bool = False
    """True for fewslide's own output."""


@dataclass
class Drawing:
    """The shapes of one annotation file."""

    shapes: list[Shape] = field(default_factory=list)
    complete: bool = False
    """True where the format promises that every object of the image is marked."""


def polygons_of(geometry: Geometry | np.ndarray) -> np.ndarray:
    """The valid polygons in any geometries. Every lobe of an outline that crosses itself is kept."""
    parts = np.atleast_1d(np.array(geometry, dtype=object))
    broken = ~shapely.is_valid(parts)
    parts[broken] = shapely.make_valid(parts[broken], method="structure", keep_collapsed=False)
    parts = shapely.get_parts(shapely.get_parts(parts))
    return parts[(shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)]
