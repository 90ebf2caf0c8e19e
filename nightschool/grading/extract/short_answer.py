"""The base class of graders whose answer is a short text that is either right or wrong."""

from abc import abstractmethod
from dataclasses import replace

from nightschool.config.answer_format import BOXED
from nightschool.grading.extract.answer_grader import AnswerGrader
from nightschool.grading.extract.forms import in_form
from nightschool.types.problem import Problem
from nightschool.types.verdict import NO_REFERENCE, UndecidedError, Verdict

LONGEST_ANSWER = 1000
"""The most characters in an answer. The bound keeps every comparison quick."""

RESTATED = "the question's calculation, not worked out"


class ShortAnswerGrader(AnswerGrader):
    @abstractmethod
    def difference(self, problem: Problem, answer: str) -> str | None:
        """Why an answer is not the problem's reference answer, or None when it is."""

    def copies_question(self, problem: Problem, answer: str) -> bool:
        """Whether an answer to an unlabelled problem only restates it, and so may not vote."""
        return False

    def judge(self, problem: Problem, answer: str) -> Verdict:
        if not problem.labelled:
            if len(answer) <= LONGEST_ANSWER and self.copies_question(problem, answer):
                return Verdict(0.0, None, RESTATED)
            return Verdict(0.0, answer[:LONGEST_ANSWER], NO_REFERENCE)
        if max(len(answer), len(problem.answer)) > LONGEST_ANSWER:
            side = "answer" if len(answer) > LONGEST_ANSWER else "reference"
            reason = f"the {side} is longer than {LONGEST_ANSWER} characters"
            return Verdict(0.0, answer[:LONGEST_ANSWER], reason)
        try:
            difference = self.difference(problem, answer)
        except UndecidedError as error:
            return Verdict(0.0, answer, str(error), failed=True)
        if difference:
            return Verdict(0.0, answer, difference)
        return Verdict(1.0, answer, "matches the reference")

    def reference_fault(self, problem: Problem) -> str | None:
        is_boxed = self.forms(problem)[0] == BOXED
        return self.form_fault(problem, problem.answer if is_boxed else self._target(problem))

    def same_answer(self, problem: Problem, other: str) -> bool:
        # Try both directions, since some forms, such as float noise, are tolerated only in the
        # reference.
        form = self.forms(problem)[0]
        return (
            self(problem, in_form(form, other)).correct
            or self(replace(problem, answer=other), in_form(form, problem.answer)).correct
        )
