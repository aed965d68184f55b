"""An object's outline as its radii at even angles, which a network can predict.

Radii start at the centre of the object's box, in the frame where that box is the square from -1 to 1.
So they stay the same when the object is moved or scaled, and the ellipse in the box has radii of 1.
"""

import numpy as np
import shapely

RAYS = 32
_ANGLES = np.arange(RAYS) * 2 * np.pi / RAYS
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
TRANSPOSED, MIRRORED, FLIPPED = ((turn - np.arange(RAYS)) % RAYS for turn in (RAYS // 4, RAYS // 2, 0))
"""The order of the radii after swapping x and y, reversing x, and reversing y."""
BOX_RADII = 1 / np.abs(_DIRECTIONS).max(axis=1)
_SHORTEST = 0.05


def radii_of(shapes: np.ndarray) -> np.ndarray | None:
    """Return the (N, RAYS) radii of shapes, with NaN for points and rectangles. None if all are such."""
    bounds = shapely.bounds(shapes).reshape(-1, 4)
    centres, halves = (bounds[:, :2] + bounds[:, 2:]) / 2, (bounds[:, 2:] - bounds[:, :2]) / 2
    areas = shapely.area(shapes)
    is_outline = (areas > 0) & (areas < 0.98 * 4 * halves.prod(axis=1))
    if not is_outline.any():
        return None
    rings = np.where(is_outline, shapely.get_exterior_ring(shapes), None)
    corners, owners = shapely.get_coordinates(rings, return_index=True)
    corners = (corners - centres[owners]) / halves[owners]
    is_edge = owners[:-1] == owners[1:]
    starts, ends, owners = corners[:-1][is_edge], corners[1:][is_edge], owners[:-1][is_edge]
    radii = np.full((len(shapes), RAYS), _SHORTEST, np.float32)
    for ray, (x, y) in enumerate(_DIRECTIONS):
        before, after = starts @ (-y, x), ends @ (-y, x)
        crosses = (before > 0) != (after > 0)
        share = (before[crosses] / (before - after)[crosses])[:, None]
        crossings = starts[crosses] * (1 - share) + ends[crosses] * share
        np.maximum.at(radii[:, ray], owners[crosses], crossings @ (x, y))
    radii[~is_outline] = np.nan
    return radii


def outlines_from(xyxy: np.ndarray, radii: np.ndarray | None) -> np.ndarray:
    """Return a polygon for each object: its outline, kept within its box, or else the box."""
    polygons = shapely.box(*xyxy.T)
    if radii is not None:
        known = ~np.isnan(radii[:, 0])
        centres, halves = (xyxy[known, :2] + xyxy[known, 2:]) / 2, (xyxy[known, 2:] - xyxy[known, :2]) / 2
        offsets = radii[known].clip(_SHORTEST, BOX_RADII)[..., None] * _DIRECTIONS
        polygons[known] = shapely.polygons(centres[:, None] + offsets * halves[:, None])
    return polygons
