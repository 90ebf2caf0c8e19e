"""Graded rollouts, and the group of rollouts that RL samples for one problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from nightschool.grading.graders import Graders
from nightschool.grading.voting import ballots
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

    @classmethod
    def of(cls, trajectory: Trajectory, verdict: Verdict) -> Self:
        """Attach a verdict. A truncated rollout counts as wrong, whatever its text says."""
        if trajectory.finish != "stop":
            verdict = Verdict(0.0, None, "it was cut off")
        return cls(trajectory.with_verdict(verdict), None if verdict.failed else verdict.correct)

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

    @classmethod
    def of(cls, problem: Problem, rollouts: Sequence[Rollout], graders: Graders) -> Self:
        return cls(problem, rollouts if problem.labelled else _voted(problem, rollouts, graders))

    @property
    def right(self) -> int:
        return sum(rollout.right is True for rollout in self.rollouts)

    @property
    def wrong(self) -> int:
        return sum(rollout.right is False for rollout in self.rollouts)

    @property
    def pass_rate(self) -> float | None:
        return self.right / (self.right + self.wrong) if self.right + self.wrong else None


def _voted(problem: Problem, rollouts: Sequence[Rollout], graders: Graders) -> list[Rollout]:
    """Mark the rollouts with the most common answer as right. If answers tie, none is right."""
    cast = ballots(problem, [rollout.answer for rollout in rollouts], graders)
    votes = [0 if ballot is None else cast.count(ballot) for ballot in cast]
    most = max(votes)
    alone = votes.count(most) == most
    return [
        replace(rollout, right=alone and count == most, agreement=count / len(rollouts))
        for rollout, count in zip(rollouts, votes, strict=True)
    ]
