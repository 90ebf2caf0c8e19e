"""Rewards, advantages and the choice of rollouts, against values worked out by hand."""

from itertools import combinations
from pathlib import Path
from statistics import pvariance

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightschool.config.stages.rl import RlSettings
from nightschool.grading.graders import Graders
from nightschool.training.rl.algorithms import online_filter
from nightschool.training.rl.collector import Collector, token_budget
from nightschool.training.rl.downsampling import most_varied
from nightschool.training.rl.groups import Group, Rollout
from nightschool.training.rl.hints import before_answer, hints
from nightschool.training.rl.metrics import diagnose
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.rewards import REWARDS, reward_weights, rewarded
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sample
from nightschool.types.trajectory import Trajectory, Turn
from nightschool.types.verdict import Verdict

graders = Graders(Path())


def group(answers, reference="1", lengths=None):
    """`-` gives no answer, `cut` is right but cut off, and on `?` the grader fails."""
    problem = Problem("?", reference)

    def rollout(answer, length):
        text = {"-": "", "cut": "\\boxed{1}"}.get(answer, f"\\boxed{{{answer}}}")
        verdict = (
            Verdict(0, "?", "", failed=True) if answer == "?" else graders.grade(problem, text)
        )
        sample = Sample((0,) * length, text, "length" if answer == "cut" else "stop")
        return Rollout.of(Trajectory(problem, (), (Turn(sample),), text), verdict)

    return Group.of(problem, list(map(rollout, answers.split(), lengths or [1] * 99)), graders)


@pytest.mark.parametrize(
    ("name", "rollouts", "expected"),
    [
        ("accuracy", group("1 2 - cut"), [1, 0, 0, 0]),
        ("format", group("1 2 - cut"), [1, 1, 0, 0]),
        ("length", group("1 1 2 2 1", lengths=[2, 4, 2, 10, 10]), [0.5, 0.25, 0, -0.5, -0.5]),
        ("length", group("1 2", lengths=[3, 3]), [0, 0]),
        ("majority", group("0.5 1/2 3 - -", ""), [1, 1, 0, 0, 0]),
        ("majority", group("2 2 3 3", ""), [0, 0, 0, 0]),
        ("majority", group("- cut", ""), [0, 0]),
        ("majority", group("1 1 2"), [0, 0, 0]),
        ("cluster", group("0.5 1/2 3 - cut", ""), [0.4, 0.4, 0.2, 0, 0]),
        ("cluster", group("1 1 2"), [0, 0, 0]),
        ("accuracy", group("1 1 2", ""), [0, 0, 0]),
    ],
)
def test_rewards(name, rollouts, expected):
    assert REWARDS[name](rollouts) == pytest.approx(expected)


def test_rewards_add_by_their_weights():
    settings = RlSettings(accuracy_reward=2.0, format_reward=0.25, length_reward=0.5)
    rollouts = group("1 2 -", lengths=[1, 2, 3])
    totals = [total for _, total in rewarded(rollouts, reward_weights(settings))]
    assert totals == [2.5, 0.25, -0.25]


@pytest.mark.parametrize(
    ("changes", "answers", "expected"),
    [
        ({"method": "grpo"}, "1 2 2 2", [1.5, -0.5, -0.5, -0.5]),
        ({"method": "gspo"}, "1 2 2 2", [1.5, -0.5, -0.5, -0.5]),
        ({"method": "dr_grpo"}, "1 2 2 2", [0.75, -0.25, -0.25, -0.25]),
        ({"method": "dapo"}, "1 2 cut 2", [1.5, -0.5, -0.5]),
        ({"method": "nsr"}, "1 2 - cut", [0.1, -1, -1, -1]),
        ({"method": "nsr"}, "2 2", [-1, -1]),
        ({"method": "dr_grpo"}, "1 ? 2", [0.5, -0.5]),
        ({"method": "grpo"}, "2 2 2", [0, 0, 0]),
        ({"method": "grpo"}, "? 1", [0]),
        ({"method": "grpo"}, "? ?", []),
        ({"method": "dr_grpo", "keep_rollouts": 2}, "2 2 2 1", [-0.5, 0.5]),
    ],
)
def test_advantages(changes, answers, expected):
    settings = RlSettings(format_reward=0.0, **changes)
    rows = Collector(RlProblems([]), None, graders, None, settings, 0).rows(group(answers))
    assert [row.advantages[0] for row in rows] == pytest.approx(expected)


def test_down_sampling_takes_both_ends():
    assert most_varied([0.5, 0, 1, 0.4, 1, 0.1], 4) == [1, 2, 4, 5]
    assert most_varied([0, 1, 0.9, 0.8], 3) == [0, 1, 2]


@given(st.lists(st.integers(0, 9), min_size=2, max_size=7), st.integers(2, 6))
def test_no_subset_varies_more(rewards, count):
    kept = [rewards[place] for place in most_varied(rewards, count)]
    assert pvariance(kept) == max(map(pvariance, combinations(rewards, min(count, len(rewards)))))


def test_the_length_schedule_shares_out_the_steps():
    settings = RlSettings(steps=7, length_schedule=[10, 20], max_tokens=40)
    assert [token_budget(settings, step) for step in range(7)] == [10, 10, 10, 20, 20, 40, 40]


def test_dapo_filters_out_only_flat_groups():
    band = online_filter(RlSettings(method="dapo", rollouts=3))
    assert [band.low <= right / 3 <= band.high for right in range(4)] == [False, True, True, False]


@pytest.mark.parametrize(
    ("text", "answer", "safe"),
    [
        ("9 - 4 = 5, so 5", "5", "9 - 4 = "),
        ("15 + 51 = 66. \\boxed{5}", "5", "15 + 51 = 66. "),
        ("That is $1,200.00 in all", "1200", "That is $"),
        ("Half is 1/2 of it", "0.5", "Half is "),
        ("So x=12cm", "12 cm", "So x="),
        ("It must be paris, then", "Paris", "It must be "),
        ("Loop.\n```python\npass\n```", "assert f()", "Loop.\n"),
    ],
)
def test_a_hint_stops_before_the_answer(text, answer, safe):
    assert before_answer(text, answer) == safe


def test_hints_are_shares_of_the_trace(chat):
    def texts(trace, answer):
        return [chat.response(hint) for hint in hints(trace, answer, [0.25, 0.5, 0.75], chat)]

    assert texts("abcdefg 42 z", "7") == ["abc", "abcdef", "abcdefg 4"]
    assert texts("abcdefg 42 z", "42") == ["abc", "abcdef", "abcdefg "]
    assert texts("42 it is", "42") == []


HEALTHY = {"truncated": 0, "undecided": 0, "flat": 0.5, "informative": 0.5, "entropy": 0.3}
SILENT = HEALTHY | {"step": 1, "flat": 1, "informative": 0}


@pytest.mark.parametrize(
    ("step", "cure"),
    [
        (SILENT | {"truncated": 1}, "rl.max_tokens"),
        (SILENT | {"undecided": 1}, "nightschool grade"),
        (SILENT | {"accuracy": 1}, "harder problems"),
        (SILENT | {"accuracy": 0}, "rl.hints"),
        (SILENT | {"accuracy": 0, "flat": 0.5}, "rl.hints"),
        (SILENT | {"accuracy": 0.5}, "rl.rollouts"),
        (SILENT | {"flat": 0.5}, "rl.filter"),
        (HEALTHY | {"entropy": 0.001}, "Entropy has collapsed"),
    ],
)
def test_each_lack_of_signal_has_its_cure(step, cure):
    assert cure in diagnose([step, step], RlSettings())
    assert diagnose([step, HEALTHY], RlSettings()) is None
