"""The graders by name, and what is asked of them about references, which needs no model."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import TypeVar

from nightschool.config.base import is_plugin
from nightschool.config.graders import CHOICES
from nightschool.core.errors import InputError, TransientError
from nightschool.core.host import MOST_AT_ONCE
from nightschool.grading.choice import grade_choice
from nightschool.grading.code.grader import grade_code
from nightschool.grading.exact import grade_exact
from nightschool.grading.judge import HEARING, PENDING, grade_judge
from nightschool.grading.math.grader import grade_math
from nightschool.grading.plugin import PluginGrader
from nightschool.grading.sql.grader import grade_sql
from nightschool.types.problem import Problem
from nightschool.types.verdict import FullGrader, UndecidedError, Verdict

GRADERS: dict[str, FullGrader] = {
    "math": grade_math,
    "choice": grade_choice,
    "exact": grade_exact,
    "code": grade_code,
    "sql": grade_sql,
    "judge": grade_judge,
}


Result = TypeVar("Result")


def find_grader(name: str) -> FullGrader:
    if name in GRADERS:
        return GRADERS[name]
    if is_plugin(name):
        return PluginGrader(name)
    raise InputError(f"There is no grader named {name!r}. Use {CHOICES}.")


def reference_fault(problem: Problem) -> str | None:
    """Why the problem's own grader cannot use its reference answer, or None."""
    if not problem.answer.strip():
        return "the reference is empty"
    try:
        return find_grader(problem.grader).reference_fault(problem)
    except UndecidedError as error:  # The machine's fault, for which no problem may be dropped.
        raise TransientError(f"A reference could not be checked: {error}. Run again.") from None


def reference_faults(problems: Sequence[Problem]) -> Iterator[str | None]:
    return for_each(reference_fault, problems)


def same_answer(problem: Problem, other_answer: str) -> bool:
    """Whether another reference answer agrees with the problem's, under the problem's grader."""
    grader = find_grader(problem.grader)
    return other_answer == problem.answer or grader.same_answer(problem, other_answer)


def as_response(problem: Problem, solution: str) -> str:
    """A worked solution in the form that the problem's grader asks for."""
    return find_grader(problem.grader).as_response(problem, solution)


def for_each(
    work: Callable[..., Result], problems: Sequence[Problem], *others: Iterable[str]
) -> Iterator[Result]:
    """`map`, on all the cores where a grader gains by that. The others stay on this thread."""
    parallel = {name for name in {each.grader for each in problems} if find_grader(name).parallel}
    if not parallel:
        yield from map(work, problems, *others)
        return
    threads = ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_AT_ONCE))
    try:
        results = [
            threads.submit(work, *row).result if row[0].grader in parallel else partial(work, *row)
            for row in zip(problems, *others, strict=False)
        ]
        yield from (result() for result in results)
    finally:
        threads.shutdown(cancel_futures=True)


__all__ = ["as_response", "grade", "grade_all", "reference_fault", "same_answer"]


def grade(problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
    """For one response. A judge is far quicker through `grade_all`."""
    verdict = _alone(problem, response, lenient=lenient)
    return _heard([problem], [verdict])[0] if verdict.reason == PENDING else verdict


def grade_all(
    problems: Sequence[Problem], responses: Iterable[str], *, lenient: bool = False
) -> Iterator[Verdict]:
    """The verdict on each problem's response, in order. Programs run on all the cores."""
    verdicts = for_each(partial(_alone, lenient=lenient), problems, responses)
    if any(problem.grader == "judge" for problem in problems):
        return iter(_heard(problems, list(verdicts)))
    return verdicts


def dismiss_judges() -> None:
    """Free their memory for training. One that is asked again is loaded again."""
    if hearing := sys.modules.get(HEARING):
        hearing.dismiss()


def _alone(problem: Problem, response: str, *, lenient: bool) -> Verdict:
    return find_grader(problem.grader)(problem, response, lenient=lenient)


def _heard(problems: Sequence[Problem], verdicts: list[Verdict]) -> list[Verdict]:
    cases = {
        place: (problems[place], verdict.extracted or "")
        for place, verdict in enumerate(verdicts)
        if verdict.reason == PENDING
    }
    if not cases:
        return verdicts
    hear = import_module(HEARING).hear
    heard = dict(zip(cases, hear([*cases.values()]), strict=True))
    return [heard.get(place, verdict) for place, verdict in enumerate(verdicts)]
