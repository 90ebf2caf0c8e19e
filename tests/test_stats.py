import random

import pytest

from nightschool.stats import gain_interval, wilson_interval


@pytest.mark.parametrize(
    ("correct", "total", "expected"),
    [(50, 100, (0.4038, 0.5962)), (0, 10, (0, 0.2775)), (10, 10, (0.7225, 1))],
)
def test_wilson_intervals_worked_by_formula(correct, total, expected):
    assert wilson_interval(correct, total) == pytest.approx(expected, abs=1e-4)


def test_a_gain_worked_by_formula():
    # 21 won and 6 lost of 102: 15/102 ± 1.96 √(27 - 225/102) / 102.
    before = [False] * 20 + [True] * 5 + [True] * 75
    after = [True] * 20 + [False] * 5 + [True] * 75
    assert gain_interval(before, after) == pytest.approx((0.0514, 0.2427), abs=1e-4)


def test_equal_results_on_few_problems_do_not_prove_equal_models():
    low, high = gain_interval([True] * 5, [True] * 5)
    assert low == -high < -0.2


@pytest.mark.parametrize(("won", "lost"), [(0.1, 0.1), (0.3, 0.05), (0.02, 0.0)])
def test_the_interval_covers_the_true_gain(won, lost):
    rng, covered = random.Random(0), 0
    outcomes, chances = [(False, True), (True, False), (True, True)], [won, lost, 1 - won - lost]
    for _ in range(1000):
        low, high = gain_interval(*zip(*rng.choices(outcomes, chances, k=200), strict=True))
        covered += low <= won - lost <= high
    assert 930 <= covered <= 995
