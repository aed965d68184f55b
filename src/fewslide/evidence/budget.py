"""Giving a comparison's supervised baseline the time and the annotated cases that its rivals had."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from fewslide.evidence.arms import POOLED, Arm
from fewslide.evidence.trials import Trial
from fewslide.methods import METHODS
from fewslide.study.settings import Settings


def rivals_to_match(arm: Arm, arms: Sequence[Arm]) -> list[Arm]:
    """Return the arms whose time `arm` gets. Only `supervised` or `pooled` without settings gets any."""
    if arm.method not in ("supervised", POOLED):
        return []
    alike = [other for other in arms if other.condition == arm.condition]
    return [other for other in alike if other.overrides["method"] != "supervised"]


def matched_budget(
    settings: Settings, rivals: Mapping[Arm, Trial], trial_with: Callable[[Mapping[str, Any]], Trial]
) -> dict[str, Any]:
    """Return the changes to `settings` that make supervised training as long as the slowest rival's.

    The time of a step is measured on a training of the usual length.
    """
    changes: dict[str, Any] = {}
    learns_from_all = any(METHODS[arm.overrides["method"]].learns_from_validation for arm in rivals)
    if learns_from_all and not settings.training.chooses_checkpoint:
        changes["validation_share"] = 0.0
    if settings.minutes:  # Every arm has that budget.
        return changes
    usual = trial_with(changes)
    factor = max(max(trial.seconds for trial in rivals.values()) / usual.seconds, 1)
    if usual.runs[0]["steps"] is None:
        return changes | {"training.epochs": round(settings.training.epochs * factor)}
    return changes | {"training.steps": round(fmean(run["steps"] for run in usual.runs) * factor)}
