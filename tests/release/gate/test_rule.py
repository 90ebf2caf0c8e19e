import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from nightschool.config.nightly import GateSettings
from nightschool.core.errors import TransientError
from nightschool.release.gate.rule import GateResult, far_behind, rule

N = 1000
SIMULATION = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/gate.py"))


def right_on(start, stop, name="the candidate"):
    return GateResult(name, [start <= n < stop for n in range(N)], [100] * N, bytes=1000)


CHAMPION = right_on(0, 500, "the champion")


def ruled(candidate, best=CHAMPION, **groups):
    return rule(candidate, CHAMPION, best, groups, GateSettings())


@pytest.mark.parametrize(
    ("candidate", "promoted", "reason"),
    [
        (right_on(10, 560), True, "55.0% against 50.0% for the champion"),
        (right_on(40, 550), False, "may be chance (p = 0.171) and would take about 7,200 "),
        (right_on(10, 510), False, "no gain, and it saves little"),
        (right_on(50, 500), False, "a significant loss (p < 0.001)"),
        (replace(right_on(0, 900), format_rate=0.7), False, "min_format_rate is 0.8"),
        (replace(right_on(0, 900), truncated_rate=0.3), False, "30.0% of its answers are cut off"),
        (replace(right_on(10, 510), bytes=500), True, "is 50% smaller while within 2 points"),
        (replace(right_on(10, 510), bytes=950), False, "saves little"),
        (replace(right_on(10, 510), tokens=[80] * N), True, "uses 20% fewer tokens"),
        (replace(right_on(10, 510), tokens=[1] * 999 + [80_000]), False, "saves little"),
        (replace(right_on(10, 510), bytes=500, tokens=[200] * N), False, "saves little"),
        (replace(right_on(100, 600), bytes=500), False, "about 5,900 "),
    ],
)
def test_rulings(candidate, promoted, reason):
    ruling = ruled(candidate)
    assert reason in ruling.why
    assert ruling.promote == promoted


def test_a_saving_is_measured_against_the_most_accurate_release():
    ruling = ruled(replace(CHAMPION, bytes=500), best=right_on(0, 515, "the best"))
    assert not ruling.promote
    assert "more than 2 points behind the best" in ruling.why


def test_the_first_candidate_must_beat_the_base_model_however_small_it_is():
    assert not ruled(replace(CHAMPION, bytes=1), best=None).promote


def test_a_fall_in_one_group_outweighs_a_gain_unless_so_many_groups_make_it_chance():
    candidate = right_on(6, 700)
    assert "falls by 60.0 points on algebra" in ruled(candidate, algebra=range(10)).why
    assert not ruled(candidate, algebra=range(10)).promote
    assert ruled(candidate, algebra=range(10), geometry=range(10, N)).promote


@pytest.mark.parametrize(
    "tags",
    [
        [[n] for n in range(120)],
        [range(n, n + 5) for n in range(400, 1000, 5)],
        [range(n, n + 100) for n in range(10, 130)],
    ],
    ids=["of one problem", "of five", "on which the models agree"],
)
def test_tags_that_can_show_nothing_do_not_hide_a_source_that_falls(tags):
    groups = {f"tag {number}": rows for number, rows in enumerate(tags)}
    ruling = ruled(right_on(8, 700), algebra=range(8), **groups)
    assert not ruling.promote
    assert "falls by 100.0 points on algebra (p = 0.004)" in ruling.why


def test_a_form_that_need_not_improve_must_still_be_no_worse():
    def passes(candidate):
        return rule(candidate, CHAMPION, CHAMPION, {}, GateSettings(), must_improve=False).promote

    assert passes(right_on(10, 505))
    assert not passes(right_on(50, 500))
    assert not passes(replace(CHAMPION, format_rate=0.5))


def test_an_equal_model_is_seldom_promoted_and_a_better_one_mostly():
    assert SIMULATION["promotion_rate"](0, 0.25, runs=500) <= 0.05
    assert SIMULATION["promotion_rate"](0.1, 0.25, runs=100) >= 0.95


@pytest.mark.parametrize(
    "scenario", [name for name in SIMULATION["SCENARIOS"] if "smaller" in name]
)
def test_thirty_nights_do_not_wear_the_champion_down(scenario):
    assert SIMULATION["share_within_margin"](SIMULATION["SCENARIOS"][scenario], 0.1, 100) >= 0.95


def test_a_graders_outage_neither_promotes_nor_rejects():
    def with_outage(count):
        return replace(right_on(count, 500), undecided=frozenset(range(count)))

    for candidate, champion in ((CHAMPION, with_outage(100)), (with_outage(100), CHAMPION)):
        assert "no gain" in rule(candidate, champion, champion, {}, GateSettings()).why
    with pytest.raises(TransientError, match="could not decide 101 of the 1,000 gate problems"):
        ruled(with_outage(101))


@pytest.mark.parametrize(
    ("weights", "gguf", "rejected"),
    [(930, 100, True), (930, 600, True), (930, 800, False), (300, 215, False), (15, 0, False)],
)
def test_a_gguf_file_may_lose_what_quantizing_costs_and_no_more(weights, gguf, rejected):
    assert bool(far_behind(right_on(0, gguf), right_on(0, weights), GateSettings())) == rejected


def never_wholly_right(score, spread=0.01, size=1000):
    credit = [score + spread * (-1) ** n for n in range(N)]
    return replace(right_on(0, 0), credit=credit, bytes=size)


@pytest.mark.parametrize(
    ("candidate", "promoted", "reason"),
    [
        (never_wholly_right(0.1, size=500), False, "a mean score of 0.100 against 0.700 (p <"),
        (never_wholly_right(0.685, 0.3, size=500), False, "but has a mean score of 0.685 against"),
        (never_wholly_right(0.69, size=500), True, "is 50% smaller while within 2 points"),
    ],
)
def test_a_saving_does_not_hide_a_loss_of_partial_credit(candidate, promoted, reason):
    champion = never_wholly_right(0.7)
    ruling = rule(candidate, champion, champion, {}, GateSettings())
    assert reason in ruling.why
    assert ruling.promote == promoted


@pytest.mark.parametrize(
    ("by_rewards", "score", "promoted"), [(1, -12, 1), (1, -90, 0), (0, 0.9, 0)]
)
def test_only_an_environments_score_promotes(by_rewards, score, promoted):
    champion = never_wholly_right(-90 if by_rewards else 0.7, spread=-0.01)
    candidate = replace(never_wholly_right(score), is_scored_by_rewards=by_rewards)
    assert rule(candidate, champion, champion, {}, GateSettings()).promote == promoted


def test_a_gguf_file_may_not_lose_most_of_its_partial_credit():
    weights = never_wholly_right(0.8)
    assert far_behind(never_wholly_right(0.7), weights, GateSettings()) is None
    fault = far_behind(never_wholly_right(0.3), weights, GateSettings())
    assert "has a mean score of 0.300 against 0.800 for its own weights" in fault
