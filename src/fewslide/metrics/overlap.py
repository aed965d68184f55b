"""Dice, recall and precision from a confusion matrix."""

import numpy as np


def overlap_scores(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Return scores by class, of one matrix or a stack. Dice and recall are NaN for an absent class."""
    hits, true, predicted = matrix.diagonal(0, -2, -1), matrix.sum(axis=-1), matrix[..., :-1].sum(axis=-2)
    with np.errstate(invalid="ignore"):
        dice = np.where(true > 0, 2 * hits / (true + predicted), np.nan)
        return {"dice": dice, "recall": hits / true, "precision": hits / predicted}
