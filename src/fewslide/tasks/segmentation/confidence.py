"""How sure a segmenter is: the probability of the class that each pixel was given."""

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.models.bundle import ModelConfig
from fewslide.slides.rasters import UNLABELLED, value_counts
from fewslide.slides.slide import View
from fewslide.tasks.confidence_map import map_grid

SURE_PERCENT = 70


def confidence_map(predicted: Labels, view: View, config: ModelConfig) -> np.ndarray:
    assert predicted.confidence
    step, whole = map_grid(view)
    return predicted.confidence.read(view.scale * step, whole)


def uncertain_share(predicted: Labels, view: View, config: ModelConfig) -> float | None:
    counts = value_counts(confidence_map(predicted, view, config))[:UNLABELLED]
    return float(counts[:SURE_PERCENT].sum() / counts.sum()) if counts.any() else None
