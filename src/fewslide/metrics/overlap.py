"""Dice, recall and precision, from confusion matrices that can be pooled by adding them."""

import numpy as np

from fewslide.slides.rasters import UNLABELLED


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """(C, C + 1) counts of labelled pixels: truth by row, and in the last column those given no class."""
    labelled = truth != UNLABELLED
    pairs = truth[labelled].astype(np.int32) * (classes + 1) + np.minimum(predicted[labelled], classes)
    return np.bincount(pairs, minlength=classes * (classes + 1)).reshape(classes, classes + 1)


def overlap_scores(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Scores by class, of one matrix or a stack. Dice and recall are NaN for a class that the truth lacks."""
    hits, true, predicted = matrix.diagonal(0, -2, -1), matrix.sum(axis=-1), matrix[..., :-1].sum(axis=-2)
    with np.errstate(invalid="ignore"):
        dice = np.where(true > 0, 2 * hits / (true + predicted), np.nan)
        return {"dice": dice, "recall": hits / true, "precision": hits / predicted}
