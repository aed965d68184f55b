"""The tests between methods, against their formulas written out."""

import numpy as np
import pytest
from scipy import special

from fewslide.evidence.arms import make_arms
from fewslide.evidence.comparison import score_rows, similarity_tests
from fewslide.evidence.trials import ALL, Group, Trial
from fewslide.metrics.bootstrap import resamples
from fewslide.metrics.statistics import benjamini_hochberg, dunnett, mean_interval, paired_t, welch
from fewslide.report.compare import headline

A, B, C = np.array([[0.71, 0.74, 0.69, 0.75], [0.76, 0.77, 0.75, 0.79], [0.70, 0.78, 0.72, 0.74]])


def two_sided(t, freedom):
    return special.betainc(freedom / 2, 0.5, freedom / (freedom + t**2))


def test_the_interval_and_the_t_tests():
    half = 3.182446 * A.std(ddof=1) / 2  # From the table of t, for 3 degrees of freedom.
    assert mean_interval(A) == pytest.approx([A.mean() - half, A.mean() + half])
    assert paired_t(B, A) == pytest.approx(two_sided((B - A).mean() / ((B - A).std(ddof=1) / 2), 3))
    a, c = A.var(ddof=1) / 4, C[:3].var(ddof=1) / 3
    freedom = (a + c) ** 2 / (a**2 / 3 + c**2 / 2)
    assert welch(A, C[:3]) == pytest.approx(two_sided((A.mean() - C[:3].mean()) / (a + c) ** 0.5, freedom))


def test_dunnett_equals_a_simulation_of_the_largest_t():
    def t_values(groups):
        error = np.sqrt(groups.var(axis=-1, ddof=1).mean(axis=-1, keepdims=True) / 2)
        return np.abs(groups[..., 1:, :].mean(axis=-1) - groups[..., :1, :].mean(axis=-1)) / error

    largest = t_values(np.random.default_rng(0).normal(size=(400_000, 3, 4))).max(axis=1)
    expected = [(largest >= t).mean() for t in t_values(np.array([A, B, C]))]
    assert dunnett([B, C], A) == pytest.approx(expected, abs=0.003)


def test_benjamini_hochberg_leaves_out_what_was_not_tested():
    assert benjamini_hochberg([0.01, None, 0.04, 0.03]) == pytest.approx([0.03, None, 0.04, 0.04])


def test_too_few_values_or_no_spread_give_no_p_value():
    assert mean_interval(A[:2]) is paired_t(A[:2], B[:2]) is welch(A[:2], B) is paired_t(A, A) is None
    assert dunnett([B[:2]], A[:2]) == [None]


def trial(by_case):
    """Of a score that is the mean over the cases."""
    drawn = resamples(len(by_case)) @ by_case / len(by_case)
    group = Group(list(map(str, range(len(by_case)))), by_case.mean(keepdims=True), drawn[:, None], 1)
    return Trial({ALL: group}, {}, [], None)


def compared(gains, repeats=4):
    """Cases differ far more than methods do, so only a paired interval can tell the methods apart."""
    rng = np.random.default_rng(0)
    cases, arms = rng.uniform(0.3, 0.9, 30), make_arms(list(gains), {})
    scores = {arm: cases + gains[arm.method] + rng.normal(0, 0.01, (repeats, 30)) for arm in arms}
    rows = score_rows({arm: list(map(trial, own)) for arm, own in scores.items()}, ["A"], [0])
    return [row for row in rows if row["class"] is None], list(scores.values())


def test_the_gain_has_a_paired_interval_over_cases():
    (base, rival), scores = compared({"old": 0, "new": 0.02})
    gains = (scores[1] - scores[0]).mean(axis=0)
    half = 1.96 * gains.std() / 30**0.5
    assert rival["gain_interval"] == pytest.approx([gains.mean() - half, gains.mean() + half], abs=4e-4)
    assert rival["paired_t_p"] == pytest.approx(paired_t(*(own.mean(axis=1) for own in scores)))
    assert rival["improvement_percent"] == pytest.approx(100 * gains.mean() / scores[0].mean(), abs=1e-4)
    assert base["gain"] is None and np.ptp(base["case_interval"]) > 0.1


@pytest.mark.parametrize(
    ("gains", "repeats", "start", "end"),
    [
        ({"old": 0, "new": 0.02}, 4, "new did best", "That is beyond chance."),
        ({"old": 0, "worst": -0.1, "new": -0.02}, 4, "old did best", "That is beyond chance."),
        ({"old": 0, "new": 0}, 4, "", "That may be chance."),
        ({"old": 0, "new": 0.02}, 2, "new did best", "too few repeats for a p-value."),
    ],
)
def test_the_headline_says_who_won_and_how_surely(gains, repeats, start, end):
    text = headline(compared(gains, repeats)[0], "Dice", "holm_p")
    assert text.startswith(start) and text.endswith(end) and "worst" not in text
    assert ("p <" in text or "p =" in text) == (repeats > 2)


def test_a_case_counts_once_in_the_test_of_similarity():
    rows = [
        {"arm": arm, "case": case, "similarity": value}
        for arm, values in {"five": A, "ten": B}.items()
        for case, value in enumerate(values)
    ]
    assert similarity_tests(rows * 3)[1]["welch_p"] == pytest.approx(welch(A, B))
