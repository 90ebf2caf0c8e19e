"""Process rewards: a process scorer's credit for single steps, added to the outcome's advantage."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from nightschool.config.stages.rl_objective import ProcessReward
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.rollouts.search.verifier import Response, Verifier
from nightschool.training.rl.groups import Group
from nightschool.types.steps import step_ends

PURE_TEMPERATURE = 0.1


class Steps(NamedTuple):
    """One rollout's steps."""

    scores: Sequence[float]
    """The scorer's probability that each is good."""
    lengths: Sequence[int]

    def by_token(self, values: Sequence[float]) -> list[float]:
        return [each for each, n in zip(values, self.lengths, strict=True) for _ in range(n)]


def min_form(scores: Sequence[float]) -> list[float]:
    """PURE's reward for each step. Their sum is near the worst step's P(good) - P(bad)."""
    signed = [2 * each - 1 for each in scores]
    weights = [math.exp(-each / PURE_TEMPERATURE) for each in signed]
    return [each * weight / sum(weights) for each, weight in zip(signed, weights, strict=True)]


def pure(group: Sequence[Steps]) -> list[list[float]]:
    """Each token's return, less the mean return of the other rollouts' tokens.

    A baseline for each step, in place of each token, would pay a rollout for having fewer steps.
    """
    returns = [each.by_token([*accumulate(min_form(each.scores)[::-1])][::-1]) for each in group]
    means = [*map(fmean, returns)]
    baselines = [(sum(means) - own) / max(1, len(means) - 1) for own in means]
    return [[each - base for each in own] for own, base in zip(returns, baselines, strict=True)]


def progress(group: Sequence[Steps]) -> list[list[float]]:
    """PAV: each token gets its step's rise in the score.

    The score before the first step is taken to be the group's mean after it.
    """
    start = fmean(each.scores[0] for each in group)
    return [
        each.by_token([after - before for before, after in pairwise([start, *each.scores])])
        for each in group
    ]


CREDITS = {"pure": pure, "progress": progress}


class ProcessCredit:
    def __init__(self, settings: ProcessReward, verifier: Verifier, chat: ChatFormat) -> None:
        self._settings, self._verifier, self._chat = settings, verifier, chat

    def added_to(
        self, group: Group, advantages: Sequence[float | Sequence[float]]
    ) -> list[float | Sequence[float]]:
        """The advantages with the credit. A hinted rollout may lack steps, and gets none."""
        whole = {n: r.trajectory for n, r in enumerate(group.rollouts) if r.origin != "hint"}
        asked = [
            Response(group.problem.messages, t.text, t.finish == "stop") for t in whole.values()
        ]
        separator, steps = self._verifier.description.separator, []
        for trajectory, score in zip(whole.values(), self._verifier(asked), strict=True):
            ends = step_ends(trajectory.tokens, self._chat.response, separator)
            steps.append(Steps(score.steps, [end - start for start, end in pairwise([0, *ends])]))

        result, weight = list(advantages), self._settings.weight
        credits = CREDITS[self._settings.credit](steps) if steps else []
        for place, credit in zip(whole, credits, strict=True):
            own = advantages[place]
            outcome = own if isinstance(own, Sequence) else [own] * len(credit)
            result[place] = [a + weight * c for a, c in zip(outcome, credit, strict=True)]
        return result
