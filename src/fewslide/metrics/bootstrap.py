"""Intervals from resampling cases. Tiles or objects of one patient are not independent."""

import numpy as np

DRAWS = 1000
MIN_CASES = 3


def resamples(cases: int) -> np.ndarray:
    """Return (DRAWS, cases): how often each case is in each draw. Too few cases give no draws.

    The draws depend on the number of cases alone, so those of two models on the same cases are paired.
    """
    if cases < MIN_CASES:
        return np.zeros((0, cases))
    picks = np.random.default_rng(0).integers(cases, size=(DRAWS, cases))
    return np.array([np.bincount(pick, minlength=cases) for pick in picks], float)


def interval(values: np.ndarray) -> list[float] | None:
    """Return the 95% percentile interval of a statistic, over the draws in which it is defined."""
    defined = values[~np.isnan(values)]
    return np.percentile(defined, [2.5, 97.5]).tolist() if len(defined) else None


def means_of_defined(values: np.ndarray) -> np.ndarray:
    """Return means along the last axis that ignore NaN, or NaN where no value is defined."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=-1) / (~np.isnan(values)).sum(axis=-1)


def mean_of_defined(values: np.ndarray) -> float:
    return float(means_of_defined(values))
