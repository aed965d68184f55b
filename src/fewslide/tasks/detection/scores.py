"""A detector's scores, from its matches with the true boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from fewslide.annotations.labels import Boxes, Labels
from fewslide.models.bundle import ModelConfig
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.slides.slide import View
from fewslide.tasks.detection.matching import Matches, resampled_ap
from fewslide.tasks.detection.stitching import boxes_from
from fewslide.tasks.samples import Tile
from fewslide.tasks.windows import pixel_at_centres


def compare_tile(tile: Tile, output: Tensor, config: ModelConfig) -> Matches:
    found = boxes_from(output, config.nms_iou)
    found = found[pixel_at_centres(tile.area, found.centres) != UNLABELLED]
    return Matches.between(tile.boxes, found, len(config.classes))


def compare(truth: Labels, predicted: Labels, view: View, config: ModelConfig) -> Matches:
    return Matches.between(truth.boxes, predicted.boxes, len(config.classes))


def pool(states: Sequence[Matches]) -> Matches:
    return Matches.pooled(states)


def scores(state: Matches, config: ModelConfig) -> dict[str, np.ndarray]:
    return state.scores_at(config.confidence)


def resampled(cases: Sequence[Matches], counts: np.ndarray) -> np.ndarray:
    return resampled_ap(cases, counts)


def details(state: Matches, config: ModelConfig) -> dict[str, Any]:
    curves = zip(config.classes, state.precision_curves().round(4), state.truth, strict=True)
    return {
        "confidence": config.confidence,
        "confusion": state.confusion(config.confidence).tolist(),
        "precision_by_recall": {name: curve.tolist() for name, curve, count in curves if count},
    }


def shared_confusion(truth: Labels, found: Labels, view: View, config: ModelConfig) -> np.ndarray:
    true, boxes = _within(truth.boxes, found.area, view), _within(found.boxes, truth.area, view)
    return Matches.between(true, boxes, len(config.classes)).confusion(0)


def _within(boxes: Boxes, area: Raster, view: View) -> Boxes:
    places = (boxes.centres / view.scale).astype(int).tolist()
    return boxes[np.array([area.read(view.scale, Window(x, y, 1, 1)).item() == 0 for x, y in places], bool)]
