"""How sure a detector is: the confidence of each object, against the model's threshold."""

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.models.bundle import ModelConfig
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import View
from fewslide.tasks.confidence_map import map_grid
from fewslide.tasks.detection.matching import first_choices

SURE_ODDS = 1.5
"""An object is uncertain unless the odds of its confidence are this many times those of the threshold."""
FEWEST_OBJECTS = 10


def confidence_map(predicted: Labels, view: View, config: ModelConfig) -> np.ndarray:
    step, whole = map_grid(view)
    percent = np.full((whole.height, whole.width), UNLABELLED, np.uint8)
    boxes = first_choices(predicted.boxes)
    corners = (boxes.xyxy / (view.scale * step)).round().astype(int).tolist()
    for (left, top, right, bottom), score in zip(corners, boxes.scores.tolist(), strict=True):
        percent[top : max(bottom, top + 1), left : max(right, left + 1)] = round(100 * score)
    return percent


def uncertain_share(predicted: Labels, view: View, config: ModelConfig) -> float | None:
    scores = first_choices(predicted.boxes[predicted.boxes.scores >= config.confidence]).scores
    raised = SURE_ODDS * config.confidence
    sure = raised / (raised + 1 - config.confidence)
    return float(np.mean(scores < sure)) if len(scores) >= FEWEST_OBJECTS else None
