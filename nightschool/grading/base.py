"""The base class of every grader."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from nightschool.core.errors import InputError
from nightschool.types.problem import Problem, normalise
from nightschool.types.verdict import Verdict


class BaseGrader(ABC):
    """The interface of a grader. Other code reads these flags, and never tests a grader's name."""

    parallel: ClassVar[bool] = False
    """Whether grading mostly waits on other processes, so that threads make it faster."""
    runs_code: ClassVar[bool] = False
    """Whether it runs the response as a program, and so needs the sandbox."""
    needs_database: ClassVar[bool] = False
    needs_image: ClassVar[bool] = False
    """Whether a problem must have an image, whose size is then in its `extra`."""
    needs_judge: ClassVar[bool] = False
    """Whether a judge model must finish its verdicts. That model also sees the question."""
    references_are_answers: ClassVar[bool] = True
    """Whether an extracted answer can serve as a reference, so that two can be compared."""
    structured: ClassVar[bool] = False
    """Whether a reference is JSON, so that a list in a cell is one answer and not several."""
    needs_labels: ClassVar[bool] = False
    """Whether a problem's `extra` must hold the closed set of answers, under `labels`."""
    blind_answers: ClassVar[Mapping[str, str]] = {}
    """Answers that fit any problem and solve none, by name, for the audit to try."""

    def __init__(self, root: Path) -> None:
        self.root = root
        """The folder that the paths in a problem are relative to."""

    @abstractmethod
    def __call__(self, problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
        """Grade `response`. Lenient grading also accepts an answer outside the asked format."""

    def reference_fault(self, problem: Problem) -> str | None:
        """Why the problem's reference cannot tell right from wrong, or None if it can."""
        return None

    def same_answer(self, problem: Problem, other: str) -> bool:
        """Whether `other`, as a reference, agrees with the problem's own."""
        return normalise(other) == normalise(problem.answer)

    def as_response(self, problem: Problem, solution: str) -> str:
        """A worked solution in the form that strict grading asks for."""
        return solution

    def bare_response(self, problem: Problem) -> str | None:
        """The reference as a response to train on, or None if that would teach guessing."""
        return None

    def describe_answer(self, problem: Problem) -> str:
        """What a teacher must be told to answer in a usable way, such as the labels."""
        return ""

    @classmethod
    def summary(cls, pairs: Sequence[tuple[str, str | None]]) -> dict[str, Any]:
        """Figures beyond accuracy, from each problem's reference and the answer extracted."""
        return {}

    def answer_forms(self, problem: Problem, answer: str) -> list[str]:
        """Responses that give `answer` and nothing else, in each form that the grader may read."""
        return [answer]

    def right_answer(self, problem: Problem) -> str:
        """An answer that solves the problem, or the empty string if none is known."""
        return problem.answer

    def close(self) -> None:  # noqa: B027 (most graders hold nothing)
        """Stop any worker processes."""


def changed_since_ingest(what: str) -> InputError:
    return InputError(
        f"{what} has changed since its problems were read. Run again, and they will be read anew."
    )
