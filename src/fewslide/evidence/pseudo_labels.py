"""Scoring pseudo-labels against held-back annotations."""

from collections.abc import Sequence

import numpy as np

from fewslide.metrics.overlap import overlap_scores
from fewslide.models.bundle import ModelConfig
from fewslide.tasks import TASKS
from fewslide.tasks.samples import Sample


def pseudo_confusion(pseudo: Sample, truth: Sample, config: ModelConfig) -> np.ndarray:
    """Return the confusion matrix of the area that both the teacher and a person labelled."""
    task = TASKS[config.task]
    found = task.labels.hardened(pseudo.labels) if pseudo.soft else pseudo.labels
    return task.scores.shared_confusion(truth.labels, found, pseudo.row.slide.at(config.mpp), config)


def pseudo_scores(states: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return each class's Dice (for objects, the same as F1), recall and precision."""
    matrix = np.pad(np.sum(states, axis=0), ((0, 0), (0, 1)))  # Misses and false finds are one more class.
    return {name: values[:-1] for name, values in overlap_scores(matrix).items()}
