"""Counting the votes of the voting detector's cells, in NumPy or in PyTorch alike."""

import math

import numpy as np

from fewslide.models.arrays import Array, as_numpy, group_sums, sigmoid
from fewslide.tasks.detection.objects import Maps, Objects
from fewslide.tasks.detection.suppression import paired_iou

LEAST_VOTE = 0.05
"""The objectness below which a cell does not vote."""
AGREEING_IOU = 0.4


def voted_objects(maps: Maps) -> Objects:
    """Return the objects in the maps of one image."""
    votes, places = maps.objects_at(0, sigmoid(maps.values[0, ..., 0]) > LEAST_VOTE)
    return _elected(votes, places, math.prod(maps.stride))


def _elected(votes: Objects, places: Array, cell_area: float) -> Objects:
    """Average the votes that agree into one object each.

    An object's objectness joins that of its surest cell with the share of its area that voted for it.
    """
    leaders, owners = _groups(*map(as_numpy, (votes.boxes, votes.objectness, places)))
    counted = votes.chosen(np.flatnonzero(owners >= 0))

    def total(values: Array) -> Array:
        return group_sums(values, owners[owners >= 0], len(leaders))

    weights = counted.objectness[:, None] ** 2
    boxes, probabilities, radii = (
        total(column * weights) / total(weights)
        for column in (counted.boxes, counted.probabilities, counted.radii)
    )
    # A cell's target falls from 1 at the centre to 0 at the edge of the ellipse, with a mean of a half.
    unanimous = ((boxes[:, 2:] - boxes[:, :2]).prod(1) * math.pi / 8 / cell_area).clip(min=1)
    support = (total(counted.objectness[:, None])[:, 0] / unanimous).clip(max=1)
    return Objects(boxes, (votes.objectness[leaders] * support) ** 0.5, probabilities, radii)


def _groups(boxes: np.ndarray, objectness: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the surest vote of each group, and each vote's group or -1.

    The cells inside a group's ellipse are spent even if they disagree, so one object gives one detection.
    """
    owners, is_free, leaders = np.full(len(boxes), -1), np.ones(len(boxes), bool), list[int]()
    sizes = boxes[:, 2:] - boxes[:, :2]
    by_row = np.argsort(places[:, 1], kind="stable")
    ys = places[by_row, 1]
    for leader in np.argsort(-objectness, kind="stable").tolist():
        if not is_free[leader]:
            continue
        reach, y = sizes[leader].max(), places[leader, 1]
        near = by_row[ys.searchsorted(y - reach) : ys.searchsorted(y + reach, "right")]
        near = near[is_free[near] & (np.square(places[near] - places[leader]).sum(axis=1) <= reach**2)]
        agreeing = near[paired_iou(boxes[near], boxes[[leader]]) >= AGREEING_IOU]
        box = np.average(boxes[agreeing], axis=0, weights=objectness[agreeing] ** 2)
        inside = np.square((2 * places[near] - box[:2] - box[2:]) / (box[2:] - box[:2])).sum(axis=1) < 1
        owners[agreeing], is_free[agreeing], is_free[near[inside]] = len(leaders), False, False
        leaders.append(leader)
    return np.array(leaders, np.int64), owners
