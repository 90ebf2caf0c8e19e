import random
from itertools import product

import numpy as np
import pytest
from scipy.stats import betabinom, binom, binomtest, hypergeom, ttest_1samp

from nightschool.core.stats import gain_interval, mean_interval, pass_at_k, wilson_interval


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


@pytest.mark.parametrize("total", [1, 7, 210])
def test_wilson_intervals_are_scipys(total):
    for correct in range(total + 1):
        expected = binomtest(correct, total).proportion_ci(method="wilson")
        assert wilson_interval(correct, total) == pytest.approx(expected)


@pytest.mark.parametrize("samples", [1, 5, 64, 2000])
def test_pass_at_k_is_the_hypergeometric_chance_of_at_least_one(samples):
    for correct, k in product({0, 1, samples // 2, samples}, {1, samples // 3 + 1, samples}):
        assert pass_at_k(samples, correct, k) == pytest.approx(hypergeom.sf(0, samples, correct, k))


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.9])
def test_pass_at_k_is_unbiased(rate):
    expected = sum(binom.pmf(right, 8, rate) * pass_at_k(8, right, 4) for right in range(9))
    assert expected == pytest.approx(1 - (1 - rate) ** 4)


def test_on_zeros_and_ones_the_interval_of_a_mean_is_agresti_and_coulls():
    # 15 of 50 becomes 16.92 of 53.84: 0.3143 ± 1.96 √(0.3143 · 0.6857 / 53.84).
    assert mean_interval([1] * 15 + [0] * 35) == pytest.approx((0.1903, 0.4383), abs=1e-4)


def test_on_many_problems_the_interval_of_a_mean_is_students():
    chances = np.random.default_rng(0).beta(2, 3, 5000)
    expected = ttest_1samp(chances, 0).confidence_interval()
    assert mean_interval(chances.tolist()) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(("shape", "k"), [((0.3, 0.3), 1), ((0.2, 1), 4), ((1, 0.3), 8)])
def test_intervals_cover_when_a_problems_samples_go_together(shape, k):
    truth = 1 - betabinom.pmf(0, k, *shape)
    rng, covered = np.random.default_rng(0), 0
    for counts in rng.binomial(16, rng.beta(*shape, (1000, 100))).tolist():
        low, high = mean_interval([pass_at_k(16, right, k) for right in counts])
        covered += low <= truth <= high
    assert 930 <= covered <= 995


def test_samples_taken_for_problems_would_not_cover():
    rng = np.random.default_rng(0)
    totals = rng.binomial(16, rng.beta(0.3, 0.3, (1000, 100))).sum(1)
    intervals = [wilson_interval(right, 1600) for right in totals]
    assert sum(low <= 0.5 <= high for low, high in intervals) < 600
