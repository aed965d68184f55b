"""The statistics of agreement, against their authors' worked examples."""

import numpy as np
import pytest

from fewslide.metrics.agreement import bland_altman, icc


def test_the_icc_of_shrout_and_fleiss_1979():
    """Six targets and four judges, for which the paper gives 0.29. Stata's manual gives the interval."""
    ratings = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]])
    found = icc(ratings)
    assert found.value == pytest.approx(0.2897638)
    assert found.interval == pytest.approx((0.0187865, 0.7610844), abs=1e-6)


def test_the_limits_of_bland_and_altman_1986():
    """Peak flow by two meters. The paper rounds the mean and the deviation before it takes two deviations."""
    large = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
    mini = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
    found = bland_altman(np.subtract(large, mini), deviations=2)
    assert (found.bias, found.sd) == pytest.approx((-2.1, 38.8), abs=0.05)
    assert found.limits == pytest.approx((-79.7, 75.5), abs=0.1)


def test_a_constant_offset_lowers_the_icc():
    values = np.arange(6.0)
    assert icc(np.column_stack([values, values])) == (1, (1, 1))
    offset = icc(np.column_stack([values, values + 3]))
    assert offset.interval[0] < offset.value == pytest.approx(3.5 / (3.5 + 4.5))


@pytest.mark.parametrize("predicted", [[0, 0, 0, 0, 0], [4, 3, 2, 1, 0], [1, 0, 2, 3, 4]])
def test_a_useless_or_unbiased_model_gets_an_icc_within_its_interval(predicted):
    value, (low, high) = icc(np.column_stack([np.arange(5.0), predicted]))
    assert low - 1e-9 <= value <= high + 1e-9 < 1
