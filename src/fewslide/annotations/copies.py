"""Finding the shapes that are in a file twice, as after a second import."""

import numpy as np
import scipy  # It loads each of its packages on first use.
import shapely

ROUNDING_PX = 1.5
"""How far a vertex may move when a tool rounds it to whole pixels."""


def find_originals(geometries: np.ndarray) -> np.ndarray:
    """For each single point, line or valid polygon, the index of the first that is the same shape."""
    seen: dict[bytes, int] = {}
    originals = np.array([seen.setdefault(key, i) for i, key in enumerate(shapely.to_wkb(geometries))], int)
    distinct = np.array(list(seen.values()), int)
    if len(distinct) > 1:
        tree = scipy.spatial.KDTree(shapely.bounds(geometries[distinct]))
        first, second = distinct[tree.query_pairs(ROUNDING_PX, p=np.inf, output_type="ndarray").T]
        same = np.array(
            [_are_alike(geometries[a], geometries[b]) for a, b in zip(first, second, strict=True)], bool
        )
        np.minimum.at(originals, second[same], first[same])
    return originals[originals]


def _are_alike(first: shapely.Geometry, second: shapely.Geometry) -> bool:
    """Whether two shapes with nearly the same bounds differ by no more than rounding."""
    if first.geom_type != second.geom_type:
        return False
    if not first.area:
        return bool(shapely.hausdorff_distance(first, second) <= ROUNDING_PX)
    allowed = min(ROUNDING_PX * first.length / 2, first.area / 2)
    return bool(shapely.symmetric_difference(first, second).area <= allowed)
