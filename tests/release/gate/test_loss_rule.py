"""The gate on demonstrations, and on a split with several measures."""

import random
from dataclasses import replace

import pytest
from scipy import stats

from nightschool.config.nightly import GateSettings
from nightschool.release.gate.loss_rule import LossResult, far_above, loss_rule
from nightschool.release.gate.paired_tests import p_positive
from nightschool.release.gate.standing import Standing, rule_on_every_measure

N, GATE = 200, GateSettings()
SIZES = [20 + 7 * n % 90 for n in range(N)]
CHAMPION = LossResult("the champion", [0.5 * size for size in SIZES], SIZES, bytes=1000)


def scaled(factor, size=1000, noise=0.01, seed=0):
    seeded = random.Random(seed)
    nats = [each * seeded.gauss(factor, noise) for each in CHAMPION.nats]
    return LossResult("the candidate", nats, SIZES, size)


@pytest.mark.parametrize(
    ("candidate", "promoted", "reason"),
    [
        (scaled(0.9, noise=0), True, "0.450 against 0.500 for the champion on 200 gate demon"),
        (scaled(1.05), False, "a rise of more than 2% (p < 0.001)"),
        (scaled(1.05, size=100), False, "a rise of more than 2%"),
        (scaled(1.01), False, "no gain, and it saves little"),
        (scaled(1.0, noise=0), False, "no gain"),
        (scaled(0.99, noise=0.3), False, "a fall that may be chance"),
        (scaled(1.01, size=500), True, "is 50% smaller while within 2% of the best release"),
        (scaled(1.01, size=500, noise=0.3), False, "may be more than 2% above the champion"),
    ],
)
def test_rulings(candidate, promoted, reason):
    ruling = loss_rule(candidate, CHAMPION, CHAMPION, {}, GATE)
    assert reason in ruling.why
    assert ruling.promote == promoted


def test_a_saving_promotes_no_first_release_and_is_held_to_the_best_one():
    smaller, best = scaled(1.01, size=500), replace(scaled(0.97), name="the best")
    assert not loss_rule(smaller, CHAMPION, None, {}, GATE).promote
    assert "2% above the best" in loss_rule(smaller, CHAMPION, best, {}, GATE).why


def test_a_rise_on_one_source_is_not_hidden_by_a_fall_on_the_rest_or_by_small_tags():
    candidate = replace(scaled(1), nats=[*scaled(1.5).nats[:10], *scaled(0.7).nats[10:]])
    groups = {"source few": range(10)} | {f"tag {n}": [n] for n in range(N)}
    assert (
        "rises by more than 2% on source few"
        in loss_rule(candidate, CHAMPION, None, groups, GATE).why
    )


def test_an_equal_model_is_seldom_promoted():
    rulings = (
        loss_rule(scaled(1, noise=0.1, seed=n), CHAMPION, None, {}, GATE) for n in range(200)
    )
    assert sum(each.promote for each in rulings) <= 12


def test_the_p_value_is_the_t_tests_unless_the_problems_are_too_few():
    differences = [random.Random(n).gauss(0.2, 1) for n in range(30)]
    expected = stats.ttest_1samp(differences, 0, alternative="greater").pvalue
    assert p_positive(differences) == pytest.approx(expected)
    assert (p_positive([1.0, 1.001]), p_positive([3.0]), p_positive([0.0] * 9)) == (0.25, 0.5, 1)


def test_a_gguf_file_may_not_be_far_above_its_weights():
    assert far_above(scaled(1.2), CHAMPION, GATE) is None
    assert "a rise of more than 25%" in far_above(scaled(1.3), CHAMPION, GATE)


def standing(name, right=None, agreeing=None, loss=None):
    """A model with a share of each 100 problems right or in agreement, and a loss on 100 more."""
    sampled = {"formatted": True, "truncated": False, "tokens": 3, "grader_failed": False}
    answers = [
        sampled | {"correct": n < count, "model_labelled": by_teacher}
        for count, by_teacher in ((right, False), (agreeing, True))
        if count is not None
        for n in range(100)
    ]
    answers += [{"loss": loss * size, "bytes": size} for size in SIZES[:100] if loss]
    return Standing(name, [{"source": "s", "tags": []} | each for each in answers], 1000)


@pytest.mark.parametrize(
    ("scores", "promoted", "reason"),
    [
        ((70, 50, 0.54), True, "scores 70.0% against 50.0% for the champion on 100 gate problems"),
        ((50, 90, 0.1), False, "no gain"),
        ((70, 50, 0.6), False, "a rise of more than 10%"),
        ((70, 30, 0.5), False, "agreement with the teacher of 30.0% against 50.0%"),
    ],
)
def test_accuracy_decides_and_another_measure_can_only_refuse(scores, promoted, reason):
    champion = standing("the champion", 50, 50, 0.5)
    ruling = rule_on_every_measure(standing("the candidate", *scores), champion, champion, GATE)
    assert reason in ruling.why
    assert ruling.promote == promoted
    assert {"won", "model_labelled", "demonstrations"} < set(ruling.numbers)


def test_agreement_alone_decides_and_is_never_called_accuracy():
    candidate, base = standing("the candidate", agreeing=80), standing("the base", agreeing=50)
    assert rule_on_every_measure(candidate, base, None, GATE).why == (
        "The candidate has an agreement with the teacher of 80.0% against 50.0% for the base on "
        "100 model-labelled gate problems, a significant gain (p < 0.001)."
    )
