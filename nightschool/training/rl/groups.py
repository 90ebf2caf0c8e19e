"""A problem's rollouts, graded."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from nightschool.grading.voting import ballots
from nightschool.models.chat_template import Tokens
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sample
from nightschool.types.verdict import Verdict


@dataclass(frozen=True)
class Rollout:
    tokens: Tokens
    ended: bool
    """By itself. One that was cut off has given no answer, whatever it says."""
    answer: str | None
    score: float
    right: bool | None
    """Without a reference, whether it agrees with the majority. None if the grader failed."""
    agreement: float = 0.0
    """Without a reference, the share of the group that gave the same answer."""
    given: Tokens = ()
    """The places in `tokens` of those that tools' results brought."""
    calls: int = 0
    added: Mapping[str, float] = field(default_factory=dict, hash=False)
    """What it earns from each of `rl.rewards`, unweighted."""

    @classmethod
    def graded(cls, sample: Sample, verdict: Verdict) -> Self:
        cut_off = cls(sample.tokens, False, None, 0.0, False, 0.0, sample.given, sample.calls)
        if sample.finish != "stop":
            return cut_off
        right = None if verdict.failed else verdict.correct
        return replace(
            cut_off, ended=True, answer=verdict.extracted, score=verdict.score, right=right
        )

    @property
    def length(self) -> int:
        """Of what the policy itself wrote."""
        return len(self.tokens) - len(self.given)


@dataclass(frozen=True)
class Group:
    problem: Problem
    prompt: Tokens
    """With any hint, which therefore takes no loss."""
    rollouts: Sequence[Rollout]

    @classmethod
    def of(cls, problem: Problem, prompt: Tokens, rollouts: Iterable[Rollout]) -> Self:
        graded = list(rollouts)
        return cls(problem, prompt, graded if problem.labelled else _voted(problem, graded))

    @property
    def right(self) -> int:
        return sum(rollout.right is True for rollout in self.rollouts)

    @property
    def wrong(self) -> int:
        return sum(rollout.right is False for rollout in self.rollouts)

    @property
    def pass_rate(self) -> float | None:
        return self.right / (self.right + self.wrong) if self.right + self.wrong else None


def _voted(problem: Problem, rollouts: Sequence[Rollout]) -> list[Rollout]:
    """The most common answer stands in as the reference. With a tie for first, none does."""
    cast = ballots(problem, [rollout.answer for rollout in rollouts])
    votes = [0 if ballot is None else cast.count(ballot) for ballot in cast]
    most = max(votes)
    alone = votes.count(most) == most
    return [
        replace(rollout, right=alone and count == most, agreement=count / len(rollouts))
        for rollout, count in zip(rollouts, votes, strict=True)
    ]
