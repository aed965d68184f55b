"""Intervals from resampling cases. Tiles or objects of one patient are not independent."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")
DRAWS = 1000
MIN_CASES = 3


def interval(
    cases: Sequence[T], statistic: Callable[[list[T]], np.ndarray], draws: int = DRAWS
) -> np.ndarray:
    """(K, 2): the 95% percentile interval of each of K statistics. NaN with too few cases."""
    bounds = np.full((len(statistic(list(cases))), 2), np.nan)
    if len(cases) >= MIN_CASES:
        picks = np.random.default_rng(0).integers(len(cases), size=(draws, len(cases)))
        values = np.array([statistic([cases[index] for index in pick]) for pick in picks])
        defined = ~np.isnan(values).all(axis=0)
        bounds[defined] = np.nanpercentile(values[:, defined], [2.5, 97.5], axis=0).T
    return bounds


def mean_of_defined(values: np.ndarray) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else float("nan")
