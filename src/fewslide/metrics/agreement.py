"""How well two ways of measuring the same cases agree: Bland-Altman limits, and the ICC."""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

MIN_CASES = 5
"""With fewer cases, no limits and no ICC are reported."""
ENOUGH_CASES = 30
"""With fewer cases, the report calls them rough."""


class BlandAltman(NamedTuple):
    bias: float
    sd: float
    limits: tuple[float, float]


class Icc(NamedTuple):
    value: float
    interval: tuple[float, float]


def bland_altman(differences: np.ndarray, deviations: float = 1.96) -> BlandAltman:
    """Return the mean and deviation of paired differences, and the limits within which 95% should lie."""
    bias, sd = float(differences.mean()), float(differences.std(ddof=1))
    return BlandAltman(bias, sd, (bias - deviations * sd, bias + deviations * sd))


def icc(ratings: np.ndarray) -> Icc:
    """Return Shrout and Fleiss's ICC(2,1) of (cases, raters) values, with its 95% interval.

    It measures the absolute agreement of single ratings. The cases must differ.
    """
    n, k = ratings.shape
    if not np.ptp(ratings, axis=1).any():
        return Icc(1.0, (1.0, 1.0))
    centred = ratings - ratings.mean()
    by_case, by_rater = centred.mean(axis=1, keepdims=True), centred.mean(axis=0)
    # The mean squares of a two-way analysis of variance.
    cases, raters = k * by_case.var(ddof=1), n * by_rater.var(ddof=1)
    error = np.square(centred - by_case - by_rater).sum() / ((n - 1) * (k - 1))
    spread = k * raters + (k * n - k - n) * error
    value = n * (cases - error) / (spread + n * cases)

    # Satterthwaite's degrees of freedom.
    a, b = k * value * raters, (n * (1 + (k - 1) * value) - k * value) * error
    freedom = (a + b) ** 2 / (a**2 / (k - 1) + b**2 / ((n - 1) * (k - 1)))
    f_low, f_high = fdtri(n - 1, freedom, 0.975), fdtri(freedom, n - 1, 0.975)
    low = n * (cases / f_low - error) / (spread + n * cases / f_low)
    high = n * (cases * f_high - error) / (spread + n * cases * f_high)
    return Icc(float(value), (float(low), float(high)))
