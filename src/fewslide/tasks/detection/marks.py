"""Telling which objects a later mark replaces or rejects."""

import numpy as np
import shapely

MIN_IOU = 0.2
"""Two boxes are one object if each holds the centre of the other, and they overlap by this much."""


def superseded(shapes: np.ndarray, is_stroke: np.ndarray, first_mark: int) -> np.ndarray:
    """Return whether each shape is repeated by a later mark, or has its centre under a later stroke.

    `shapes` are the annotated objects and then, from `first_mark` on, the marks in their order.
    """
    boxes = shapely.envelope(shapes)
    centres, covers = shapely.centroid(boxes), np.where(is_stroke, shapes, boxes)
    later, earlier = shapely.STRtree(centres).query(covers[first_mark:], "intersects")
    later += first_mark
    shared = shapely.area(shapely.intersection(boxes[later], boxes[earlier]))
    overlaps = shared >= MIN_IOU * (shapely.area(boxes[later]) + shapely.area(boxes[earlier]) - shared)
    repeats = overlaps & shapely.intersects(boxes[earlier], centres[later])
    return np.isin(np.arange(len(shapes)), earlier[(later > earlier) & (repeats | is_stroke[later])])
