"""Limits on the size of an annotation file, so that a wrong file is refused before it fills memory."""

from pathlib import Path

import numpy as np
import shapely

from fewslide.errors import InputError

MAX_BYTES = 2_000_000_000
MAX_VERTICES = 50_000_000
MAX_NESTING = 100
MAX_COORDINATE = 1e9
MAX_TANGLE = 1000
"""The limit on an outline's length over its diagonal. The cost of repairing one is quadratic in that."""
TOO_DEEP = (
    f"it is nested more than {MAX_NESTING} levels deep, which no annotation tool does. Export it again."
)


def require_within_limits(path: Path, mark: bytes, marks_per_vertex: int) -> None:
    """Refuse a file with too many bytes or vertices. Vertices are estimated by counting `mark`."""
    marks = 0
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise InputError(
                f"it is {size / 1e9:.1f} GB, above the limit of {MAX_BYTES / 1e9:g} GB. "
                "Export the annotations alone, without detections and measurements."
            )
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                marks += block.count(mark)
    except OSError as error:
        raise InputError(f"the file cannot be read ({error.strerror}).") from error
    if marks > MAX_VERTICES * marks_per_vertex:
        raise InputError(
            f"it is above the limit of {MAX_VERTICES:,} vertices. Export the annotations alone, without "
            "detections, or simplify their outlines."
        )


def require_plausible(geometries: np.ndarray) -> None:
    xy, owners = shapely.get_coordinates(geometries, return_index=True)
    wild = owners[~(np.abs(xy) <= MAX_COORDINATE).all(axis=1)]
    if len(wild):
        raise InputError(
            f"shape {wild[0] + 1} has a coordinate that is not a number, or is beyond {MAX_COORDINATE:,.0f} "
            "pixels. Delete that shape."
        )
    long = np.flatnonzero(shapely.get_num_coordinates(geometries) > MAX_TANGLE)
    parts, owners = shapely.get_parts(geometries[long], return_index=True)
    rings, holders = shapely.get_rings(parts, return_index=True)
    left, top, right, bottom = shapely.bounds(rings).T
    for index in np.flatnonzero(shapely.length(rings) > MAX_TANGLE * np.hypot(right - left, bottom - top)):
        if not shapely.is_valid(shapely.Polygon(rings[index])):
            raise InputError(
                f"shape {long[owners[holders[index]]] + 1} crosses itself and is over {MAX_TANGLE} times as "
                "long as it is wide, so it is a scribble or its vertices are out of order. Draw it again."
            )
