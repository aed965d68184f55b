"""What NumPy and PyTorch spell differently, so that one function can serve both. It loads no PyTorch."""

import sys
from typing import Any

import cv2
import numpy as np

type Array = Any
"""A NumPy array or a PyTorch tensor. A result is of the kind that was given."""


def namespace(values: Array) -> Any:
    """Return the module `numpy` or `torch`."""
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def like(values: Array, numbers: Any) -> Array:
    """Return the numbers with the kind, type and device of `values`."""
    return np.asarray(numbers, values.dtype) if isinstance(values, np.ndarray) else values.new_tensor(numbers)


def as_numpy(values: Array) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.numpy(force=True)


def sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits.clip(min=-80))) if isinstance(logits, np.ndarray) else logits.sigmoid()


def softmax(logits: Array) -> Array:
    """Return the probabilities along the last axis."""
    if not isinstance(logits, np.ndarray):
        return logits.softmax(-1)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def is_peak(grids: Array) -> Array:
    """Return which cells of (B, h, w) grids are no lower than any of their eight neighbours."""
    if isinstance(grids, np.ndarray):
        return grids == np.stack([cv2.dilate(grid, np.ones((3, 3), np.uint8)) for grid in grids])
    return grids == namespace(grids).nn.functional.max_pool2d(grids, 3, 1, 1)


def group_sums(rows: Array, groups: np.ndarray, count: int) -> Array:
    """Return (count, K): the sum of the (N, K) rows in each group."""
    if not isinstance(rows, np.ndarray):
        indices = namespace(rows).as_tensor(groups, device=rows.device)
        return rows.new_zeros(count, rows.shape[1]).index_add(0, indices, rows)
    sums = np.zeros((count, rows.shape[1]), rows.dtype)
    np.add.at(sums, groups, rows)
    return sums
