"""The graders by name, and the questions that the stages ask of them."""

import re

from nightschool.chat import split_reasoning
from nightschool.data.problem import Problem, normalise
from nightschool.grading.extract import last_boxed
from nightschool.grading.verdict import Grader, Verdict


def _grade_text(problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
    reply = split_reasoning(response)[1]
    found = last_boxed(reply)
    if found is None and lenient and (numbers := re.findall(r"-?\d[\d,]*(?:\.\d+)?", reply)):
        found = numbers[-1]
    if not found:
        return Verdict(0.0, None, "no answer")
    same = normalise(found).replace(",", "") == normalise(problem.answer).replace(",", "")
    return Verdict(float(same), found, "same answer" if same else "different answer")


GRADERS: dict[str, Grader] = {"math": _grade_text, "choice": _grade_text, "exact": _grade_text}


def grade(problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
    """Judge `response` with the problem's own grader."""
    return GRADERS[problem.grader](problem, response, lenient=lenient)


def same_answer(problem: Problem, other_answer: str) -> bool:
    """Whether another reference answer agrees with the problem's."""
    return grade(problem, rf"\boxed{{{other_answer}}}").correct


def reference_fault(problem: Problem) -> str | None:
    """Why the problem's grader cannot accept its reference answer, or None."""
    verdict = grade(problem, rf"\boxed{{{problem.answer}}}")
    return None if verdict.correct else verdict.reason
