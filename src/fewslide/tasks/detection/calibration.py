"""Choosing a detector's threshold, and naming its rare classes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fewslide.errors import InputError
from fewslide.models.bundle import ModelConfig
from fewslide.tasks.detection.matching import Matches
from fewslide.tasks.samples import rare


def calibrated(
    config: ModelConfig, validate: Callable[[], Sequence[Matches]], totals: np.ndarray
) -> ModelConfig:
    """Return the config with the best threshold on the validation slides, and the rare classes' names."""
    states = validate()
    best = Matches.pooled(states).best_confidence() if states else None
    names = [name for name, is_rare in zip(config.classes, rare(totals), strict=True) if is_rare]
    return config.model_copy(
        update={"confidence": round(best or config.confidence, 4), "rare_classes": names}
    )


def thresholds(config: ModelConfig, confidence: float | None) -> dict[str, Any]:
    if confidence is not None and not 0 < confidence <= 1:
        raise InputError("The confidence must be above 0 and at most 1.")
    return {"threshold": confidence or config.confidence}


def caveats(has_validation: bool) -> list[str]:
    return [] if has_validation else ["No case could be held out, so the confidence threshold is not tuned."]
