"""What every way of helping a failed group has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nightschool.config.stages.rl import RlSettings
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.training.rl.groups import Group, Rollout
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.sampler import Attempt, Sampler
from nightschool.types.objective import Origin
from nightschool.types.problem import Problem


class Rescue(ABC):
    def __init__(self, train_set: RlProblems, chat: ChatFormat, settings: RlSettings) -> None:
        self.train_set, self.chat, self.settings = train_set, chat, settings
        self.memory: dict[str, Any] = {}
        """What it remembers from step to step, which checkpoints store as JSON."""

    @abstractmethod
    def apply(self, groups: list[Group], sampler: Sampler, step: int) -> list[Group]:
        """Change the failed ones among `groups` in place. Returns every group that it sampled."""

    def added_tokens(self, problem: Problem) -> int:
        """The most by which it lengthens the problem's prompt."""
        return 0


def failed(groups: Sequence[Group]) -> dict[int, Problem]:
    return {place: group.problem for place, group in enumerate(groups) if group.failed}


def try_in_turn(
    attempts: Mapping[int, Iterable[Attempt]],
    sampler: Sampler,
    take: Callable[[int, Group], None],
) -> list[Group]:
    """Sample each place's attempts in order until a rollout is right, and `take` each group."""
    waiting, drawn = {place: iter(each) for place, each in attempts.items()}, []
    while due := {n: attempt for n, left in waiting.items() if (attempt := next(left, None))}:
        for place, group in zip(due, sampler.groups([*due.values()]), strict=True):
            drawn.append(marked(group, "hint"))
            take(place, drawn[-1])
            if group.right:
                del waiting[place]
    return drawn


def marked(group: Group, origin: Origin) -> Group:
    return replace(group, rollouts=[replace(each, origin=origin) for each in group.rollouts])


def shortest_right(rollouts: Iterable[Rollout]) -> Rollout | None:
    right = (each for each in rollouts if each.right)
    return min(right, key=lambda each: each.trajectory.length, default=None)


def joined_by(group: Group, success: Rollout) -> Group:
    """The group with `success` in place of a rollout: an undecided one, or else the last."""
    rollouts = list(group.rollouts)
    rollouts[next((n for n, each in enumerate(rollouts) if each.right is None), -1)] = success
    return replace(group, rollouts=rollouts)
