import random
from itertools import product
from math import comb, prod

import pytest
from scipy.stats import binomtest

from nightschool.release.gate.paired_tests import Comparison, highest_ratio, holm


def compared(won, lost, n):
    other = [False] * won + [True] * (n - won)
    candidate = [True] * won + [False] * lost + [True] * (n - won - lost)
    return Comparison.of(other, candidate, 0.025)


@pytest.mark.parametrize(("won", "lost"), [(6, 0), (30, 18), (3, 9), (1, 1)])
def test_the_p_values_are_those_of_an_exact_sign_test(won, lost):
    comparison = compared(won, lost, 100)
    assert comparison.gain == (won - lost) / 100
    for ours, side in ((comparison.p_gain, "greater"), (comparison.p_fall, "less")):
        assert ours == pytest.approx(binomtest(won, won + lost, alternative=side).pvalue)


def test_identical_answers_show_nothing():
    assert compared(0, 0, 10).p_gain == compared(0, 0, 10).p_fall == 1


def test_holm():
    adjusted = holm({"a": 0.04, "b": 0.01, "c": 0.03, "d": 0.9}, dict.fromkeys("abcd", 0))
    assert adjusted == pytest.approx({"b": 0.04, "c": 0.09, "a": 0.09, "d": 0.9})


def test_a_p_value_is_not_corrected_for_tests_that_could_not_give_it():
    adjusted = holm({"a": 0.01, "b": 0.3, "c": 0.25}, {"a": 0.01, "b": 0.001, "c": 0.25})
    assert adjusted == pytest.approx({"a": 0.02, "c": 0.5, "b": 0.5})


@pytest.mark.parametrize(
    "differing", [(6, 1, 1), (6, 6, 1), (6, 7, 8), (7, 7, 12), (5, 9, 14)], ids=str
)
def test_the_chance_of_a_false_alarm_stays_below_alpha(differing):
    """Exactly, over every way in which equal models can split the problems that they differ on."""
    chance = 0
    for wins in product(*(range(n + 1) for n in differing)):
        splits = list(zip(wins, differing, strict=True))
        tests = dict(enumerate(Comparison(20, won, n - won, 0) for won, n in splits))
        adjusted = holm(
            {name: test.p_fall for name, test in tests.items()},
            {name: test.least_p for name, test in tests.items()},
        )
        if min(adjusted.values()) <= 0.025:
            chance += prod(comb(n, won) / 2**n for won, n in splits)
    assert chance <= 0.025
    assert chance or differing == (6, 6, 1)


def test_the_problems_said_to_be_needed_are_about_enough():
    needed = compared(14, 8, 100).problems_needed(0, 0.025)
    draws = random.Random(0)
    trials = [draws.choices("wl=", [14, 8, 78], k=needed) for _ in range(400)]
    shown = [compared(t.count("w"), t.count("l"), needed).p_gain <= 0.025 for t in trials]
    assert 0.72 < sum(shown) / 400 < 0.9
    assert compared(8, 14, 100).problems_needed(0, 0.025) is None


def test_the_bound_on_a_ratio():
    assert highest_ratio([10, 20, 30], [5, 10, 15], 0.025) == 0.5
    # The residuals are 2 and -2, so their mean's standard error is 2.
    assert highest_ratio([10, 10], [7, 3], 0.025) == pytest.approx(0.5 + 1.96 * 2 / 10, abs=1e-4)
    assert highest_ratio([10], [1], 0.025) > 1
