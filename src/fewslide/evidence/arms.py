"""The arms of a comparison: each method, under each condition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from fewslide.errors import InputError
from fewslide.study.assignments import assignment

POOLED = "pooled"
_CONTROLS = {
    POOLED: {"method": "supervised"},
    "random-expert": {"method": "swarm", "swarm.matching": "random"},
}
COHORT_KEYS = ("annotated", "unannotated", "source_site")
"""Conditions that change the cohort. Any other key is a setting."""
_FIXED = ("task", "classes", "slides", "seed", "method")
MAX_ARMS = 60


@dataclass(frozen=True, eq=False)
class Arm:
    method: str
    """The method as typed: its name and any settings, as in `supervised:training.steps=2000`."""
    condition: Mapping[str, Any]

    @property
    def name(self) -> str:
        return ", ".join([self.method, *(f"{key}={value}" for key, value in self.condition.items())])

    @property
    def is_pooled(self) -> bool:
        return self.method.split(":")[0] == POOLED

    @property
    def overrides(self) -> dict[str, Any]:
        name, *own = self.method.split(":")
        changes = {key: value for key, value in self.condition.items() if key not in COHORT_KEYS}
        changes |= dict(map(assignment, own))
        for key in _FIXED:
            if key in changes:
                raise InputError(f"{key} cannot differ between the arms of a comparison.")
        if not isinstance(changes.get("adapt_sites", []), list):
            changes["adapt_sites"] = [str(changes["adapt_sites"])]
        return _CONTROLS.get(name, {"method": name}) | changes


def make_arms(methods: str | Sequence[str], vary: Mapping[str, Sequence[Any]]) -> list[Arm]:
    methods = methods.split(",") if isinstance(methods, str) else methods
    conditions = [dict(zip(vary, values, strict=True)) for values in product(*vary.values())]
    arms = [Arm(method.strip(), condition) for condition in conditions for method in methods]
    names = [arm.name for arm in arms]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{twice[0]} is given twice.")
    if not 0 < len(arms) <= MAX_ARMS:
        raise InputError(f"The methods and values make {len(arms)} arms. Give from 1 to {MAX_ARMS}.")
    return arms


def baseline_of(arm: Arm, arms: Sequence[Arm]) -> Arm | None:
    """Return the first method under the arm's condition, or for that method, the very first arm."""
    first = next(other for other in arms if other.condition == arm.condition)
    if first is not arm:
        return first
    return None if arm is arms[0] else arms[0]
