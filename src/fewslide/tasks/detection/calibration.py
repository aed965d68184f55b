"""Choosing a detector's threshold, and shifting each class so that its count comes out right."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fewslide.errors import InputError
from fewslide.models.bundle import ModelConfig
from fewslide.tasks.detection.matching import Matches
from fewslide.tasks.samples import rare

CALIBRATION = {"confidence", "class_shifts", "calibration_counts"}
"""The fields of a model's config that are found on held-out objects."""
HALF_TRUSTED = 5
"""A class with this many held-out objects gets half of the shift that they ask for."""
MAX_SHIFT = 3.0
ROUNDS = 3
ENOUGH_TO_LEARN, ENOUGH_TO_CALIBRATE = 30, 10


def calibrated(
    config: ModelConfig, validate: Callable[[], Sequence[Matches]], totals: np.ndarray
) -> ModelConfig:
    """Return the config with the threshold and the shifts that suit the validation slides."""
    names = [name for name, is_rare in zip(config.classes, rare(totals), strict=True) if is_rare]
    config = config.model_copy(update={"rare_classes": names})
    if not (states := validate()):
        return config
    matches = Matches.pooled(states)
    return calibrated_on(config, matches, matches.truth)


def calibrated_on(config: ModelConfig, matches: Matches, distinct: np.ndarray) -> ModelConfig:
    """`distinct` counts the objects of each class behind the matches, which may hold copies of them."""
    if not (best := matches.best_confidence()):
        return config
    update: dict[str, Any] = {"confidence": round(best, 4), "calibration_counts": distinct.tolist()}
    if not config.architecture.startswith("yolo"):  # It keeps the paper's one threshold.
        shifts = count_shifts(matches, best, distinct) + np.array(config.class_shifts or 0)
        update["class_shifts"] = shifts.round(4).tolist()
    return config.model_copy(update=update)


def count_shifts(matches: Matches, confidence: float, distinct: np.ndarray) -> np.ndarray:
    """Return what to add to each class's logit so that as many objects pass `confidence` as there are.

    An object counts for its highest class only, so the classes are adjusted in turns. A class with few true
    objects moves only part of the way, and one with none stays where it is.
    """
    from scipy.special import logit  # Slow to import, and `predict` does without it.

    objects = np.unique(matches.objects, return_inverse=True)[1]
    logits = np.full((objects.max() + 1, len(matches.truth)), -1e3)
    logits[objects, matches.classes] = logit(matches.scores.clip(1e-9, 1 - 1e-9))
    shifts = np.zeros(len(matches.truth))
    for index in np.tile(np.flatnonzero(matches.truth), ROUNDS):
        rivals = np.delete(logits + shifts, index, axis=1).max(axis=1, initial=logit(min(confidence, 0.9999)))
        count = matches.truth[index]
        needed = np.sort(np.append(rivals - logits[:, index], np.full(count + 1, np.inf)))
        shift = needed[count - 1 : count + 1].clip(-MAX_SHIFT, MAX_SHIFT).mean()
        shifts[index] = shift * distinct[index] / (distinct[index] + HALF_TRUSTED)
    return shifts


def thresholds(config: ModelConfig, confidence: float | None) -> dict[str, Any]:
    if confidence is not None and not 0 < confidence <= 1:
        raise InputError("The confidence must be above 0 and at most 1.")
    return {"threshold": confidence or config.confidence}


def caveats(config: ModelConfig, totals: Sequence[float]) -> list[str]:
    notes = [
        f"Do not trust the counts of {name}: the model learnt it from only {total:.0f} examples. "
        f"Mark at least {ENOUGH_TO_LEARN}."
        for name, total in zip(config.classes, totals, strict=True)
        if total < ENOUGH_TO_LEARN
    ]
    if not config.calibration_counts:
        return [*notes, "No object was found in a held-out case, so the confidence threshold is not tuned."]
    return notes + [
        f"The counts of {name} may be too high or too low: the held-out cases had {count} of them, "
        "which is too few to calibrate on."
        for name, count in zip(config.classes, config.calibration_counts, strict=True)
        if count < ENOUGH_TO_CALIBRATE
    ]
