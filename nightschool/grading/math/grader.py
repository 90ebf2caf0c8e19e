"""The `math` grader: numbers, expressions and collections of them, with or without units."""

import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from nightschool.grading.extract.latex import MATH_SPAN, tidy
from nightschool.grading.extract.prose import (
    last_number,
    numbers_in,
    stated_answers,
    stated_number,
    without_question,
)
from nightschool.grading.extract.short_answer import RESTATED, ShortAnswerGrader
from nightschool.grading.math.collections import split_name
from nightschool.grading.math.equivalence import Equivalence
from nightschool.grading.math.restatement import copies, restates
from nightschool.grading.math.units import split_unit
from nightschool.grading.sandbox.worker import LimitError, Worker
from nightschool.types.problem import Problem

CPU_SECONDS = 1.0
MEGABYTES = 512

_EXPLANATION = re.compile(r",? (?:because|since|which|as|so)\b")
_PROSE_WORD = re.compile(r"(?<![\\{A-Za-z])[A-Za-z]{3,}")


class MathGrader(ShortAnswerGrader):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._worker = symbolic_worker()
        # Cached, since the rollouts of one problem repeat the same few answers.
        self._equivalence = Equivalence(lru_cache(maxsize=4096)(self._worker.ask))
        self._agree = lru_cache(maxsize=4096)(self._agree_within_limits)

    def close(self) -> None:
        self._worker.stop()

    def difference(self, problem: Problem, answer: str) -> str | None:
        difference = self._equivalence.difference(problem.answer, answer)
        if difference is None and restates(problem.question, problem.answer, answer, self._agree):
            return RESTATED
        return difference

    def copies_question(self, problem: Problem, answer: str) -> bool:
        return copies(problem.question, answer, self._agree)

    def read_prose(self, problem: Problem, text: str) -> str | None:
        text = without_question(text, problem.question)
        wants_number = _is_number(problem.answer)
        for statement in stated_answers(text):
            stated = _EXPLANATION.split(statement, maxsplit=1)[0]
            spans = MATH_SPAN.findall(stated)
            hedged = " or " in stated or "not " in stated
            if len(spans) == 1 and not hedged and (stated.startswith(spans[0]) or not wants_number):
                return str(spans[0])
            if not wants_number or (numbers_in(stated) and _is_one_value(stated)):
                return stated
            if number := stated_number(stated, problem.question):
                return number
        if not wants_number:
            # The reference is not a number, so take the last formula, or a short one-line reply.
            if spans := MATH_SPAN.findall(text):
                return str(spans[-1])
            if "\n" not in text and len(_PROSE_WORD.findall(text)) <= 1:
                return text
        return last_number(text, problem.question)

    def _agree_within_limits(self, reference: str, formula: str) -> bool:
        """A question's formula that is too hard to compare must not fail an honest answer."""
        try:
            return not self._equivalence.difference(reference, formula)
        except LimitError:
            return False


def symbolic_worker(cpu_seconds: float = CPU_SECONDS, megabytes: int = MEGABYTES) -> Worker:
    """A worker process that says whether two expressions are equal, within these limits."""
    return Worker(_load_symbolic, "comparison", cpu_seconds, megabytes)


def _load_symbolic() -> Callable[[str, str], bool]:
    """Import sympy and return the comparison. Only the worker calls this, as the import is slow."""
    from nightschool.grading.math import symbolic

    symbolic.warm_up()
    return symbolic.equivalent


def _is_number(answer: str) -> bool:
    value = _bare_value(answer)
    return numbers_in(value) == [value]


def _is_one_value(stated: str) -> bool:
    return not _PROSE_WORD.search(_bare_value(stated)) and "," not in stated


def _bare_value(answer: str) -> str:
    return split_unit(split_name(tidy(answer))[1])[0]
