"""Tests between methods. Each value is the score of one repeat or one case, never of a tile."""

import warnings
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from scipy import stats

LEVEL = 0.05
MIN_VALUES = 3
"""The fewest values for an interval or a p-value."""


def _testable(*groups: np.ndarray) -> bool:
    """Return whether there are enough values, and any spread to measure a difference against."""
    enough = all(len(group) >= MIN_VALUES and not np.isnan(group).any() for group in groups)
    return enough and any(np.ptp(group) > 1e-12 for group in groups)


def _constant_groups() -> warnings.catch_warnings:
    """Silence SciPy's warning that a group has no spread. The result holds all the same."""
    return warnings.catch_warnings(action="ignore", category=RuntimeWarning)


def mean_interval(values: np.ndarray) -> list[float] | None:
    """Return Student's 95% interval of the mean."""
    if not _testable(values):
        return None
    return [float(bound) for bound in stats.ttest_1samp(values, 0).confidence_interval()]


def paired_t(first: np.ndarray, second: np.ndarray) -> float | None:
    return float(stats.ttest_rel(first, second).pvalue) if _testable(first - second) else None


def welch(first: np.ndarray, second: np.ndarray) -> float | None:
    if not _testable(first, second):
        return None
    with _constant_groups():
        return float(stats.ttest_ind(first, second, equal_var=False).pvalue)


def dunnett(groups: Sequence[np.ndarray], control: np.ndarray) -> list[float | None]:
    """Return Dunnett's p-value for each group against the control."""
    usable = [index for index, group in enumerate(groups) if _testable(group, control)]
    found = {}
    if usable:
        with _constant_groups():
            result = stats.dunnett(
                *(groups[i] for i in usable), control=control, rng=np.random.default_rng(0)
            )
        found = dict(zip(usable, result.pvalue.tolist(), strict=True))
    return [found.get(index) for index in range(len(groups))]


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust p-values by Holm's method, which controls the family-wise error rate."""
    known = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    scaled = [min(p * (len(known) - rank), 1) for rank, (p, _) in enumerate(known)]
    adjusted = dict(zip((index for _, index in known), accumulate(scaled, max), strict=True))
    return [adjusted.get(index) for index in range(len(p_values))]


def benjamini_hochberg(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust p-values for the false discovery rate. Any None stays None."""
    known = [p for p in p_values if p is not None]
    adjusted = iter(stats.false_discovery_control(known).tolist() if known else [])
    return [None if p is None else next(adjusted) for p in p_values]
