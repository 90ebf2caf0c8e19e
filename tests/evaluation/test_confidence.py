"""The arithmetic of a scorer's figures, against values worked out by hand."""

import math
from types import SimpleNamespace

import pytest

from nightschool.core.stats import Platt, sigmoid
from nightschool.evaluation.confidence import (
    auroc,
    calibration,
    coverage_curve,
    fit_platt,
    threshold_for,
)
from nightschool.evaluation.scorer import best_of_k
from nightschool.evaluation.search import choose

JUDGED = [(0.95, True), (0.9, False), (0.6, True), (0.6, False), (0.2, False)]


def test_auroc_counts_a_tie_as_half():
    assert auroc(JUDGED) == (3 + 1.5) / 6
    assert auroc([(0.1, True), (0.9, False)]) == 0
    assert auroc([(0.1, True), (0.9, True)]) is None


def test_calibration():
    figures = calibration(JUDGED)
    assert figures["brier"] == pytest.approx((0.0025 + 0.81 + 0.16 + 0.36 + 0.04) / 5)
    assert figures["ece"] == pytest.approx((0.85 + 0.2 + 0.2) / 5)
    bins = [(each["n"], each["confidence"], each["right"]) for each in figures["bins"]]
    assert bins == [(1, 0.2, 0), (2, 0.6, 0.5), (2, 0.925, 0.5)]
    assert len(calibration([(1.0, True), (0.9, True)])["bins"]) == 1


def test_coverage_does_not_order_ties_by_their_verdict():
    curve = [(each["coverage"], each["right"]) for each in coverage_curve(JUDGED)]
    assert curve == [(0.2, 1), (0.4, 0.5), (0.6, 0.5), (0.8, 0.5), (1, 0.4)]


@pytest.mark.parametrize(("precision", "threshold"), [(0.4, 0.2), (0.5, 0.6), (0.6, 0.95)])
def test_the_threshold_is_the_lowest_that_reaches_the_precision(precision, threshold):
    assert threshold_for(JUDGED, precision) == threshold


def test_a_precision_may_be_out_of_reach():
    assert threshold_for(JUDGED[1:], 0.5) is None


def test_platt_scaling_fits_the_smoothed_share_at_each_of_two_scores():
    """With 8 right and 8 wrong the targets are 0.9 and 0.1, so 6 of 8 is 0.7, and 2 of 8 is 0.3."""
    judged = [(0.99, n < 6) for n in range(8)] + [(0.8, n < 2) for n in range(8)]
    platt = fit_platt(judged)
    assert [platt(0.99), platt(0.8)] == pytest.approx([0.7, 0.3], abs=1e-3)


def test_platt_scaling_keeps_the_order_of_a_scorer_that_is_backwards():
    platt = fit_platt([(0.9, False), (0.1, True)] * 5)
    assert 0.5 < platt(0.9) < platt(1.0) < 0.55
    assert 0 < Platt(1, 0)(0.0) < 0.001
    assert (sigmoid(-1e6), sigmoid(math.log(3))) == (0, pytest.approx(0.75))


def test_best_of_k_is_the_mean_over_every_choice_of_k():
    """Of the 10 pairs, the best has 0.95 in 4, 0.9 in 3, and one of the two at 0.6 in 3."""
    assert [best_of_k(JUDGED, k) for k in (1, 2, 5)] == pytest.approx([0.4, 0.55, 1])


@pytest.mark.parametrize(
    ("budget", "chosen"), [(None, "vote"), (199, "best"), (99, "greedy"), (5, "greedy")]
)
def test_the_most_accurate_strategy_within_the_budget_is_chosen(budget, chosen):
    tried = {"beam": (3, 900), "vote": (3, 200), "best": (2, 100), "greedy": (1, 10)}
    trials = {n: SimpleNamespace(correct=[True] * c, tokens=[t]) for n, (c, t) in tried.items()}
    assert choose(trials, budget) == chosen
