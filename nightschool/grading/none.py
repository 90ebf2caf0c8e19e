"""The `none` grader, of demonstrations: replies to imitate, with nothing to check."""

from nightschool.grading.base import BaseGrader
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning
from nightschool.types.verdict import Verdict


class NoGrader(BaseGrader):
    """No response is right. The reply is extracted, so that a teacher's can be a demonstration."""

    references_are_answers = False

    def __call__(self, problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
        reply = split_reasoning(response)[1].strip()
        return Verdict(0.0, reply or None, "a demonstration has nothing to check")

    def reference_fault(self, problem: Problem) -> str | None:
        return None if self(problem, problem.answer).extracted else "nothing follows the reasoning"

    def same_answer(self, problem: Problem, other: str) -> bool:
        """A question has many good replies, so no two of them conflict."""
        return True

    def bare_response(self, problem: Problem) -> str | None:
        return problem.answer or None
