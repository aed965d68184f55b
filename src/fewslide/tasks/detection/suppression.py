"""Greedy non-maximum suppression, in a time that grows only in step with the number of boxes."""

import cv2
import numpy as np

MAX_PAIRS_PER_BOX = 200
"""More crowded boxes have too many pairs to list. Few of them survive, so the plain algorithm is fast."""


def survivors(xyxy: np.ndarray, iou: float) -> np.ndarray:
    """Return which boxes no earlier survivor overlaps by more than `iou`. The most confident comes first."""
    kept, sizes = np.ones(len(xyxy), bool), xyxy[:, 2:] - xyxy[:, :2]
    solid = np.flatnonzero(((sizes > 0) & np.isfinite(sizes)).all(axis=1))
    if len(solid) < 2:
        return kept
    # Two boxes overlap by more than `iou` only if these cores of theirs meet.
    pairs = _near_pairs((xyxy + np.hstack([sizes, -sizes]) * iou / 2)[solid])
    if pairs is None:
        ranks, kept[solid] = np.arange(len(solid), 0, -1, dtype=np.float32), False
        corners_and_sizes = np.hstack([xyxy[:, :2], sizes])[solid]
        kept[solid[cv2.dnn.NMSBoxes(corners_and_sizes, ranks, 0, iou)]] = True
        return kept
    first, second = solid[np.minimum(*pairs)], solid[np.maximum(*pairs)]
    are_rivals = paired_iou(xyxy.take(first, axis=0), xyxy.take(second, axis=0)) > iou
    stronger, weaker = first[are_rivals], second[are_rivals]
    while len(stronger):  # Each round settles the boxes that have no stronger rival left, and their rivals.
        has_rival = np.zeros_like(kept)
        has_rival[weaker] = True
        kept[weaker[~has_rival[stronger]]] = False
        is_open = kept[stronger] & kept[weaker]
        stronger, weaker = stronger[is_open], weaker[is_open]
    return kept


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of each of (N, 4) boxes with the same row of `second`, or with its only row."""
    (left, top, right, bottom), (x0, y0, x1, y1) = first.T, second.T
    width = (np.minimum(right, x1) - np.maximum(left, x0)).clip(0)
    shared = width * (np.minimum(bottom, y1) - np.maximum(top, y0)).clip(0)
    return shared / np.maximum((right - left) * (bottom - top) + (x1 - x0) * (y1 - y0) - shared, 1e-9)


def _near_pairs(xyxy: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return pairs of indices, among which are all boxes that meet, or None if there would be too many.

    The plane is cut into horizontal bands, which are laid end to end and swept from left to right.
    """
    left, top, right, bottom = (xyxy - xyxy.min()).T
    height = max(2 * (bottom - top).mean(), 1)
    first_band, last_band = (top / height).astype(int), (bottom / height).astype(int)
    boxes, bands = _ranges(first_band, last_band + 1)
    offsets = bands * (right.max() + 1)
    order = np.argsort(offsets + left[boxes])
    boxes, offsets = boxes[order], offsets[order]
    starts = np.arange(1, len(boxes) + 1)
    stops = np.searchsorted(offsets + left[boxes], offsets + right[boxes], "right").clip(starts)
    if (stops - starts).sum() > MAX_PAIRS_PER_BOX * len(xyxy):
        return None
    earlier, later = _ranges(starts, stops)
    return boxes[earlier], boxes[later]


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all members of all ranges: for each, the index of its range and its value."""
    lengths = stops - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + (stops - lengths.cumsum())[owners]
