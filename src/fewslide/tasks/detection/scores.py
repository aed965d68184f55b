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
from fewslide.tasks.detection.matching import Matches, objects_of, resampled_ap
from fewslide.tasks.detection.stitching import boxes_from
from fewslide.tasks.samples import Tile
from fewslide.tasks.windows import pixel_at_centres

BLOCK = 512
"""The side of the windows in which an area is read."""


def compare_tile(tile: Tile, output: Tensor, config: ModelConfig) -> Matches:
    found = boxes_from(output, config.nms_iou)
    values = pixel_at_centres(tile.area, found.centres)
    if tile.complete_classes is None:
        found = found[values != UNLABELLED]
    else:
        found = _of_complete_classes(found, tile.complete_classes[values])
    return Matches.between(tile.boxes, found, len(config.classes))


def compare(truth: Labels, predicted: Labels, view: View, config: ModelConfig) -> Matches:
    found = predicted.boxes
    if truth.complete_classes is not None:
        found = _of_complete_classes(found, truth.complete_classes[_values_at(found, truth.area, view)])
    return Matches.between(truth.boxes, found, len(config.classes))


def _of_complete_classes(found: Boxes, complete: np.ndarray) -> Boxes:
    """Drop each row whose class, or whose object's first choice, is not in its (N, C) `complete` classes."""
    first, owners = objects_of(found)
    is_known = complete[np.arange(len(found)), found.classes]
    return found[is_known & is_known[first][owners]]


def pool(states: Sequence[Matches]) -> Matches:
    return Matches.pooled(states)


def scores(state: Matches, config: ModelConfig) -> dict[str, np.ndarray]:
    return state.scores_at(config.confidence)


def amounts(state: Matches, config: ModelConfig) -> np.ndarray:
    counts = scores(state, config)
    return np.array([counts["true_count"], counts["predicted_count"]], float)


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
    return boxes[_values_at(boxes, area, view) == 0]


def _values_at(boxes: Boxes, area: Raster, view: View) -> np.ndarray:
    """Return the area's value at each box's centre."""
    places, values = (boxes.centres / view.scale).astype(int), np.zeros(len(boxes), np.uint8)
    blocks, owners = np.unique(places // BLOCK, axis=0, return_inverse=True)
    for index, (x, y) in enumerate((blocks * BLOCK).tolist()):
        inside = owners.ravel() == index
        values[inside] = pixel_at_centres(
            area.read(view.scale, Window(x, y, BLOCK, BLOCK)), places[inside] % BLOCK
        )
    return values
