import numpy as np
import pytest
import scipy.linalg

from fewslide.metrics.bootstrap import interval, resamples
from fewslide.metrics.fidelity import bootstrapped_fid, frechet_distance
from fewslide.metrics.statistics import holm


def test_the_bootstrap_matches_the_normal_interval_and_needs_three_cases():
    cases = np.random.default_rng(0).normal(size=400)
    bounds = interval(resamples(400) @ cases / 400)
    np.testing.assert_allclose(bounds, cases.mean() + np.array([-1.96, 1.96]) * cases.std() / 20, atol=0.015)
    assert interval(resamples(2) @ cases[:2]) is None


def test_frechet_distance_equals_the_textbook_formula():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(50, 6)), rng.normal(1, 2, (70, 6)) @ rng.normal(size=(6, 6))
    a, b = np.cov(first.T), np.cov(second.T)
    expected = np.square(first.mean(0) - second.mean(0)).sum() + np.trace(
        a + b - 2 * scipy.linalg.sqrtm(a @ b).real
    )
    assert frechet_distance(first, second) == pytest.approx(expected)


def test_the_bootstrapped_fid_equals_that_of_draws_made_by_hand():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(200, 8)), rng.normal(0.5, 2, (200, 8))

    def by_hand(a, b):
        a, b = (x[rng.integers(100, size=100)] for x in (a, b))
        root = scipy.linalg.sqrtm(np.cov(a.T) @ np.cov(b.T)).real
        return np.square(a.mean(0) - b.mean(0)).sum() + np.trace(np.cov(a.T) + np.cov(b.T) - 2 * root)

    between = np.mean(
        [by_hand(rng.permutation(first)[:100], rng.permutation(second)[:100]) for _ in range(300)]
    )
    within = np.mean([by_hand(*np.split(rng.permutation(first), 2)) for _ in range(300)])
    assert bootstrapped_fid(first, second, 300).mean() == pytest.approx(between, rel=0.04)
    assert bootstrapped_fid(first, None, 300).mean() == pytest.approx(within, rel=0.06)


def test_holm_on_a_worked_example():
    assert holm([0.01, None, 0.04, 0.03, 0.005]) == pytest.approx([0.03, None, 0.06, 0.06, 0.02])
