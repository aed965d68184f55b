"""A segmenter's prediction as arrays, for Python users."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fewslide.models.bundle import ModelConfig
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.slides.slide import Slide, View
from fewslide.tasks.base import Predict
from fewslide.tasks.segmentation.outputs import summary_rows
from fewslide.tasks.segmentation.stitching import CrossFader


@dataclass(frozen=True, eq=False)
class Segmentation:
    classes: np.ndarray = field(repr=False)
    """(H, W) uint8 at `mpp`: each pixel's position in `class_names`, or 255 where there is no tissue."""
    probabilities: np.ndarray = field(repr=False)
    """(H, W, C) float32. They sum to 1 on tissue, and are 0 elsewhere."""
    class_names: list[str]
    mpp: float
    table: list[dict[str, Any]]
    """The areas and flags, as in summary.csv."""
    notes: list[str]


class _ProbabilityKeeper(CrossFader):
    def __init__(self, view: View, config: ModelConfig, wanted: Raster) -> None:
        super().__init__(view, config.window, config.overlap, wanted)
        self.probabilities = np.zeros((*view.size[::-1], len(config.classes)), np.float32)

    def _finish_part(self, view: View, window: Window, scores: np.ndarray) -> None:
        super()._finish_part(view, window, scores)
        blended = scores.transpose(1, 2, 0)
        total = blended.sum(axis=2, keepdims=True).clip(1e-12)  # Below 1 beside a window that was skipped.
        height, width, _ = blended.shape
        self.probabilities[window.y : window.y + height, window.x : window.x + width] = blended / total


def result(
    predict: Predict, slide: Slide, tissue: Raster, config: ModelConfig, notes: list[str]
) -> Segmentation:
    view = slide.at(config.mpp)
    keeper = _ProbabilityKeeper(view, config, tissue)
    predicted, flags = predict(keeper)
    classes = np.array(predicted.area.read(view.scale, view.whole))
    keeper.probabilities[classes == UNLABELLED] = 0
    table = [row | flags for row in summary_rows(predicted, view, config)]
    return Segmentation(classes, keeper.probabilities, list(config.classes), view.mpp, table, notes)
