"""Process rewards, against values worked out by hand."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nightschool.config.stages.rl_objective import ProcessReward
from nightschool.rollouts.search.verifier import Score
from nightschool.training.rl.groups import Group, Rollout
from nightschool.training.rl.objective.process import ProcessCredit, Steps, min_form, progress, pure
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sample
from nightschool.types.trajectory import Trajectory, Turn


def test_min_form_pays_about_the_worst_step_at_that_step():
    assert min_form([0.95, 0.1, 0.9]) == pytest.approx([0, -0.8, 0], abs=1e-6)
    assert min_form([0.9, 0.9]) == pytest.approx([0.4, 0.4])
    share = math.e / (1 + math.e)
    assert min_form([0.55, 0.6]) == pytest.approx([0.1 * share, 0.2 * (1 - share)])


def test_pure_gives_each_token_its_return_less_the_others_mean():
    """The returns are 0.8, 0.4, 0.4, 0.4 with a mean of 0.5, and -0.8, 0 with a mean of -0.4."""
    good, bad = pure([Steps([0.9, 0.9], [1, 3]), Steps([0.1, 0.95], [1, 1])])
    assert good == pytest.approx([1.2, 0.8, 0.8, 0.8], abs=1e-6)
    assert bad == pytest.approx([-1.3, -0.5], abs=1e-6)


def test_progress_is_each_steps_rise_from_the_groups_mean():
    good, bad = progress([Steps([0.9, 1.0], [2, 1]), Steps([0.5, 0.1], [1, 1])])
    assert (good, bad) == (pytest.approx([0.2, 0.2, 0.1]), pytest.approx([-0.2, -0.4]))


def test_the_credit_is_weighted_and_added_to_the_outcomes_advantage(chat):
    scores = {"ab c": [0.9, 0.5], "d e": [0.5, 0.5]}

    class Scripted:
        description = SimpleNamespace(separator=" ")

        def __call__(self, responses):
            return [Score(0, scores[each.text]) for each in responses]

    def rollout(text):
        turn = Turn(Sample(chat.completion(text), text, "stop"))
        return Rollout(Trajectory(Problem("?", "1"), (), (turn,), text), False)

    rollouts = [rollout("ab c"), replace(rollout("f"), origin="hint"), rollout("d e")]
    credit = ProcessCredit(ProcessReward(credit="progress", weight=10), Scripted(), chat)
    first, hinted, last = credit.added_to(Group(Problem("?", "1"), rollouts), [1, 5, [0, 1, 2, 3]])
    assert first == pytest.approx([3, 3, 3, -3, -3])
    assert (hinted, last) == (5, pytest.approx([-2, -1, 2, 3]))
