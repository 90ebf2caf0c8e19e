"""The `environment` grader, of episodes that are scored by their rewards alone."""

from nightschool.core.errors import InputError
from nightschool.grading.base import BaseGrader
from nightschool.types.problem import Problem
from nightschool.types.verdict import Verdict


class EnvironmentGrader(BaseGrader):
    """It grades no text: such an episode has its verdict from the loop that plays it."""

    references_are_answers = False

    def __call__(self, problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
        raise InputError(
            "A task of an environment is scored by playing it, and not from a response. To play "
            "a file's tasks, use `nightschool ask --file`."
        )

    def same_answer(self, problem: Problem, other: str) -> bool:
        return True
