"""A segmenter's scores, from confusion matrices that can be pooled by adding them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from fewslide.annotations.labels import Labels
from fewslide.metrics.overlap import overlap_scores
from fewslide.models.bundle import ModelConfig
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import View
from fewslide.tasks.samples import Tile
from fewslide.tasks.segmentation.stitching import best_class
from fewslide.tasks.windows import windows_on


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Return (C, C + 1) counts of labelled pixels, truth by row. The last column is those given no class."""
    labelled = truth != UNLABELLED
    pairs = truth[labelled].astype(np.int32) * (classes + 1) + np.minimum(predicted[labelled], classes)
    return np.bincount(pairs, minlength=classes * (classes + 1)).reshape(classes, classes + 1)


def compare_tile(tile: Tile, output: Tensor, config: ModelConfig) -> np.ndarray:
    return confusion(tile.area, best_class(output.float().numpy(force=True)), len(config.classes))


def compare(truth: Labels, predicted: Labels, view: View, config: ModelConfig) -> np.ndarray:
    classes = len(config.classes)
    matrix = np.zeros((classes, classes + 1), np.int64)
    for window in windows_on(truth.area, view):
        true, found = (side.area.read(view.scale, window) for side in (truth, predicted))
        matrix += confusion(true, found, classes)
    return matrix


def pool(states: Sequence[np.ndarray]) -> np.ndarray:
    return np.sum(states, axis=0)


def scores(state: np.ndarray, config: ModelConfig) -> dict[str, np.ndarray]:
    return overlap_scores(state)


def amounts(state: np.ndarray, config: ModelConfig) -> np.ndarray:
    return np.array([state.sum(axis=1), state[:, :-1].sum(axis=0)]) * (config.mpp / 1000) ** 2


def resampled(cases: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
    return overlap_scores(np.tensordot(counts, np.array(cases), 1))["dice"]


def details(state: np.ndarray, config: ModelConfig) -> dict[str, Any]:
    return {"confusion": state[:, :-1].tolist(), "taken_for_glass": state[:, -1].tolist()}


def shared_confusion(truth: Labels, found: Labels, view: View, config: ModelConfig) -> np.ndarray:
    return np.pad(compare(truth, found, view, config)[:, :-1], (0, 1))
