"""A segmenter takes each pixel's likeliest class, so it has no threshold to calibrate."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fewslide.errors import InputError
from fewslide.models.bundle import ModelConfig

ENOUGH_TO_CALIBRATE = 0


def calibrated(
    config: ModelConfig, validate: Callable[[], Sequence[np.ndarray]], totals: np.ndarray
) -> ModelConfig:
    return config


def thresholds(config: ModelConfig, confidence: float | None) -> dict[str, Any]:
    if confidence is not None:
        raise InputError("The confidence applies to detectors only.")
    return {}


def caveats(config: ModelConfig, totals: Sequence[float]) -> list[str]:
    return []
