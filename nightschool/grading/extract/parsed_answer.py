"""The base class of graders that parse an answer into a value: a label, a list or JSON."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Generic, TypeVar

from nightschool.grading.extract.answer_grader import AnswerGrader
from nightschool.grading.extract.forms import in_form
from nightschool.types.problem import Problem
from nightschool.types.verdict import NO_REFERENCE, Verdict

LONGEST_TEXT = 100_000
"""The most characters that are parsed."""

Value = TypeVar("Value")


class UnreadableError(Exception):
    """A text is not a value of the grader's kind. The message follows "the answer"."""


class ParsedAnswerGrader(AnswerGrader, Generic[Value]):
    """An answer that cannot be parsed is not extracted, so it has no vote and no format reward."""

    @abstractmethod
    def parse(self, problem: Problem, text: str) -> Value:
        """The value that a text gives. Raises UnreadableError if it gives none."""

    @abstractmethod
    def spell(self, value: Value) -> str:
        """The value as a text that can serve as a reference."""

    @abstractmethod
    def compare(self, problem: Problem, value: Value) -> tuple[float, str]:
        """The score and its reason. Raises UnreadableError if the reference is unreadable."""

    def judge(self, problem: Problem, answer: str) -> Verdict:
        if len(answer) > LONGEST_TEXT:
            return Verdict(0.0, None, f"the answer is longer than {LONGEST_TEXT:,} characters")
        try:
            value = self.parse(problem, answer)
        except UnreadableError as error:
            return Verdict(0.0, None, f"the answer {error}")
        if not problem.labelled:
            return Verdict(0.0, self.spell(value), NO_REFERENCE)
        try:
            score, reason = self.compare(problem, value)
        except UnreadableError as error:
            score, reason = 0.0, f"the reference {error}"
        return Verdict(score, self.spell(value), reason)

    def reference(self, problem: Problem) -> Value:
        """The value of a right answer. Raises UnreadableError if the reference gives none."""
        return self.parse(problem, problem.answer)

    def right_answer(self, problem: Problem) -> str:
        with suppress(UnreadableError):
            return self.spell(self.reference(problem))
        return ""

    def reference_fault(self, problem: Problem) -> str | None:
        try:
            return self.form_fault(problem, self.spell(self.reference(problem)))
        except UnreadableError as error:
            return f"the reference {error}"

    def same_answer(self, problem: Problem, other: str) -> bool:
        rival = replace(problem, answer=other)
        with suppress(UnreadableError):
            pairs = (problem, self.reference(rival)), (rival, self.reference(problem))
            return all(self.compare(*pair)[0] >= 1 for pair in pairs)
        return False

    def bare_response(self, problem: Problem) -> str | None:
        answer = self.right_answer(problem)
        return in_form(self.forms(problem)[0], answer) if answer else None
