"""A grader that the user wrote: a function in a file of the workspace."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from pathlib import Path

from nightschool.config.answer_format import BOXED, PLAIN, SLOT
from nightschool.core.errors import InputError
from nightschool.core.plugins import explain, failed_on, load_plugin, plugin_digest
from nightschool.grading.base import BaseGrader, changed_since_ingest
from nightschool.grading.extract.code_blocks import fenced
from nightschool.grading.extract.forms import forms_of, in_form
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning
from nightschool.types.verdict import NO_REFERENCE, Verdict


class PluginGrader(BaseGrader):
    """Calls the user's function that a problem's `grader` names.

    The problem's `extra` may hold the `hash` of that function's code at ingest. Two references are
    compared as text, since the function may not accept a reference as a response.
    """

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._load = cache(partial(_load, root))

    def __call__(self, problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
        name, reply = problem.grader, split_reasoning(response)[1]
        function, takes_lenient = self._load(name, problem.extra.get("hash"))
        try:
            verdict = function(problem, reply, **({"lenient": lenient} if takes_lenient else {}))
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The grader {name} raised {explain(self.root, name, error)} "
                f"{failed_on(problem.question, reply)}. Make it return a Verdict for any "
                "response, with failed=True where it cannot decide."
            ) from error
        if not (isinstance(verdict, Verdict) and _is_sound(verdict)):
            raise InputError(
                f"The grader {name} returned {verdict!r:.200} "
                f"{failed_on(problem.question, reply)}. Return "
                "Verdict(score, extracted, reason): a number from 0 to 1, a text or None, a text."
            )
        if not problem.labelled:
            return Verdict(0.0, verdict.extracted, NO_REFERENCE)
        failed = bool(verdict.failed)
        return replace(verdict, score=0.0 if failed else float(verdict.score), failed=failed)

    def bare_response(self, problem: Problem) -> str | None:
        return problem.answer if forms_of(problem)[0] == PLAIN else None

    def answer_forms(self, problem: Problem, answer: str) -> list[str]:
        forms = dict.fromkeys([PLAIN, BOXED, f"Answer: {SLOT}", *forms_of(problem)])
        return [*(in_form(form, answer) for form in forms), fenced(answer, "")]

    def reference_fault(self, problem: Problem) -> str | None:
        return "the grader accepts an empty response" if self(problem, "").correct else None


def _load(root: Path, name: str, content: str | None) -> tuple[Callable[..., object], bool]:
    if content and content != plugin_digest(root, name):
        raise changed_since_ingest(f"The grader {name}")
    function = load_plugin(root, name)
    return function, "lenient" in inspect.signature(function).parameters


def _is_sound(verdict: Verdict) -> bool:
    score: object = verdict.score
    in_range = isinstance(score, Real) and 0 <= float(score) <= 1
    return (
        in_range and isinstance(verdict.extracted, str | None) and isinstance(verdict.reason, str)
    )
