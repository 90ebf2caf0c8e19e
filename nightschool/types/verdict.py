"""What a grader and a reward are, and what a grader returns."""

from dataclasses import dataclass
from typing import Protocol

from nightschool.types.problem import Problem

NO_REFERENCE = "there is no reference to compare with"
"""The verdict's reason for an unlabelled problem, whose answer is extracted but not scored."""


class UndecidedError(Exception):
    """The grader could not do its work, so the answer is neither right nor wrong."""


@dataclass(frozen=True, slots=True)
class Verdict:
    score: float
    """1 is right. Anything less is wrong, and more than 0 is partial credit for a reward."""
    extracted: str | None
    """The answer found in the response, or None when there is none."""
    reason: str
    failed: bool = False
    """The grader could not decide. The score is 0, but it is counted apart from wrong answers."""

    @property
    def correct(self) -> bool:
        return self.score >= 1


class Grader(Protocol):
    def __call__(self, problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
        """Judge `response`. Lenient grading also accepts an answer outside the asked format."""


class Reward(Protocol):
    def __call__(self, problem: Problem, response: str) -> float:
        """What a rollout earns in RL, beside its grader's score. `response` has its reasoning."""
