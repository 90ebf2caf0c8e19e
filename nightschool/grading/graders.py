"""The graders by name, and the questions that the stages ask of them."""

from dataclasses import replace

from nightschool.data.problem import Problem
from nightschool.errors import InputError
from nightschool.grading.choice import grade_choice
from nightschool.grading.exact import grade_exact
from nightschool.grading.extract import last_boxed
from nightschool.grading.math import grade_math
from nightschool.grading.verdict import Grader, Verdict

GRADERS: dict[str, Grader] = {
    "math": grade_math,
    "choice": grade_choice,
    "exact": grade_exact,
}


def find_grader(name: str) -> Grader:
    if name not in GRADERS:
        raise InputError(f"There is no grader named {name!r}. Use one of: {', '.join(GRADERS)}.")
    return GRADERS[name]


def grade(problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
    """Judge `response` with the problem's own grader. Safe from any thread."""
    return find_grader(problem.grader)(problem, response, lenient=lenient)


def reference_fault(problem: Problem) -> str | None:
    """Why the problem's own grader cannot accept its reference answer, or None."""
    if not problem.answer.strip():
        return "the reference is empty"
    response = _boxed(problem.answer)
    verdict = grade(problem, response)
    if verdict.correct:
        return None
    if last_boxed(response) != problem.answer.strip():
        return "the reference has unbalanced braces, so no box can hold it"
    return verdict.reason


def same_answer(problem: Problem, other_answer: str) -> bool:
    """Whether another reference answer agrees with the problem's, under the problem's grader."""
    # Both ways, since some forms, such as float noise, are tolerated in the reference only.
    return (
        other_answer == problem.answer
        or grade(problem, _boxed(other_answer)).correct
        or grade(replace(problem, answer=other_answer), _boxed(problem.answer)).correct
    )


def _boxed(answer: str) -> str:
    # The space keeps a final backslash from escaping the brace.
    return rf"\boxed{{{answer} }}"
