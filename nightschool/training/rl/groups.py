"""Graded rollouts, the group that RL samples for one problem, and the groups of one step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from nightschool.grading.graders import Graders
from nightschool.grading.voting import ballots
from nightschool.types.objective import Origin
from nightschool.types.problem import Problem
from nightschool.types.trajectory import Trajectory
from nightschool.types.verdict import Verdict


@dataclass(frozen=True)
class Rollout:
    """A graded trajectory, with what its rewards are computed from."""

    trajectory: Trajectory
    right: bool | None
    """Whether it is right (without a reference: in the majority). None if grading failed."""
    agreement: float = 0.0
    """For a problem with no reference, the share of the group that gave the same answer."""
    added: Mapping[str, float] = field(default_factory=dict, hash=False)
    """What it earns from each of `rl.rewards`, unweighted."""
    origin: Origin = "policy"
    step: int = 0
    """The step of the weights that drew it."""
    reward: float = 0.0
    """The weighted sum of its rewards, once `rewarded` has compared it with its group."""

    @classmethod
    def of(cls, trajectory: Trajectory, verdict: Verdict) -> Self:
        """Attach a verdict. A truncated rollout counts as wrong, whatever its text says."""
        if trajectory.is_void:
            verdict = Verdict(0.0, None, "it was cut off")
        undecided = verdict.failed and trajectory.problem.labelled
        return cls(trajectory.with_verdict(verdict), None if undecided else verdict.correct)

    @property
    def ended(self) -> bool:
        """Whether it ended by itself, and was not cut off."""
        return self.trajectory.finish == "stop"

    @property
    def answer(self) -> str | None:
        return self.trajectory.verdict.extracted


@dataclass(frozen=True)
class Group:
    problem: Problem
    rollouts: Sequence[Rollout]

    @property
    def right(self) -> int:
        return sum(rollout.right is True for rollout in self.rollouts)

    @property
    def wrong(self) -> int:
        return sum(rollout.right is False for rollout in self.rollouts)

    @property
    def pass_rate(self) -> float | None:
        return self.right / (self.right + self.wrong) if self.right + self.wrong else None

    @property
    def failed(self) -> bool:
        """Whether the problem has an answer, and every rollout that was decided missed it."""
        return self.problem.labelled and self.pass_rate == 0


@dataclass(frozen=True)
class Experience:
    groups: list[Group]
    """The groups to train on, whose rollouts have their rewards."""
    unaided: list[Group]
    """Every group as it was first sampled, whether it is trained on or not."""
    helped: list[Group]
    """Every group that was sampled with a hint or a critique."""
    rescued: int
    """How many failed groups gained a right rollout."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            [group for part in parts for group in part.groups],
            [group for part in parts for group in part.unaided],
            [group for part in parts for group in part.helped],
            sum(part.rescued for part in parts),
        )


def voted(group: Group, graders: Graders) -> Group:
    """Without a reference, the most common answer is right. If answers tie, none is."""
    if group.problem.labelled:
        return group
    cast = ballots(group.problem, [rollout.answer for rollout in group.rollouts], graders)
    votes = [0 if ballot is None else cast.count(ballot) for ballot in cast]
    most = max(votes)
    alone = votes.count(most) == most
    rollouts = [
        replace(rollout, right=alone and count == most, agreement=count / len(votes))
        for rollout, count in zip(group.rollouts, votes, strict=True)
    ]
    return replace(group, rollouts=rollouts)
