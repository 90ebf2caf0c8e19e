"""The base class of graders that read a final answer in the form that its problem asks for."""

import re
from abc import abstractmethod
from collections.abc import Sequence

from nightschool.config.answer_format import BOXED, PLAIN
from nightschool.grading.base import BaseGrader
from nightschool.grading.extract.boxes import find_boxes, last_boxed, offered_answer, unboxed
from nightschool.grading.extract.forms import Found, find_answer, forms_of, in_form
from nightschool.grading.extract.prose import own_turn
from nightschool.types.message import CALL_CLOSE
from nightschool.types.problem import Problem
from nightschool.types.reasoning import (
    RESULT_CLOSE,
    THINK_CLOSE,
    THINK_OPEN,
    split_reasoning,
    with_think_tags,
)
from nightschool.types.verdict import Verdict

_EARLIER_TURNS = re.compile(rf"(?:.*(?:{CALL_CLOSE}|{RESULT_CLOSE}))?", re.DOTALL)


class AnswerGrader(BaseGrader):
    """A grader of a final answer. Lenient grading also looks for one in a box or in prose."""

    @abstractmethod
    def judge(self, problem: Problem, answer: str) -> Verdict:
        """The verdict on an answer that was taken from a reply."""

    @abstractmethod
    def read_prose(self, problem: Problem, text: str) -> str | None:
        """The answer in a text without a box. It must not look for the reference answer there."""

    def forms(self, problem: Problem) -> Sequence[str]:
        """The forms that strict grading accepts. Worked solutions are written in the first."""
        return forms_of(problem)

    def __call__(self, problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
        reasoning, reply = split_reasoning(response)
        if reasoning and not reply.strip():
            return Verdict(0.0, None, "nothing follows the reasoning")
        found = self._find(self.forms(problem), reply)
        strict = self.judge(problem, found.answer) if found.answer else None
        if strict and (not lenient or _is_final(found, strict)):
            return strict
        if lenient and (answer := self._fall_back(problem, reply)):
            loose = self.judge(problem, answer)
            return strict if strict and strict.score > loose.score else loose
        unmarked = lenient and found.place < 0
        return strict or Verdict(0.0, None, "no answer found" if unmarked else found.reason)

    def as_response(self, problem: Problem, solution: str) -> str:
        form, reply = self.forms(problem)[0], split_reasoning(solution)[1]
        if form == BOXED:
            if last_boxed(solution) is not None:
                return solution
            return f"{solution}\nThe answer is \\boxed{{{self._target(problem)}}}."
        found = self._find([form], reply)
        if found.answer and self._concludes(problem, found, reply):
            return solution
        # The solution's own answer is kept, so that a wrong solution is still found to be wrong.
        answer = self._find([BOXED], reply).answer or self._target(problem)
        if form == PLAIN:
            return _as_reasoning(unboxed(solution)) + answer
        return f"{unboxed(solution)}\n{in_form(form, answer)}"

    def bare_response(self, problem: Problem) -> str | None:
        return self._target(problem) if self.forms(problem)[0] == PLAIN else None

    def answer_forms(self, problem: Problem, answer: str) -> list[str]:
        return [in_form(form, answer) for form in self.forms(problem)]

    def form_fault(self, problem: Problem, answer: str) -> str | None:
        """Why a right answer is not graded right when it is written in the problem's form."""
        form = self.forms(problem)[0]
        response = in_form(form, answer)
        verdict = self(problem, response)
        if verdict.correct:
            return None
        if form == BOXED and last_boxed(response) != answer.strip():
            return "the reference has unbalanced braces, so no box can hold it"
        if form != BOXED and self.judge(problem, answer).correct:
            return f"the reference cannot be written in the form `{form}`"
        return verdict.reason

    def _target(self, problem: Problem) -> str:
        """The answer that a response to train on ends with."""
        answer = self.right_answer(problem)
        return answer if self.structured else last_boxed(answer) or answer

    def _find(self, forms: Sequence[str], reply: str) -> Found:
        return find_answer(forms, reply, multiline=self.structured)

    def _concludes(self, problem: Problem, found: Found, reply: str) -> bool:
        """Whether what a worked solution has in the form asked for is its final answer."""
        on_last_line = found.place > reply.rstrip().rfind("\n") >= 0
        return on_last_line or self.judge(problem, found.answer or "").correct

    def _fall_back(self, problem: Problem, reply: str) -> str | None:
        # An empty last box only echoes the prompt, and an unclosed repeat of the answer only hit
        # the token limit. In both cases the earlier box still counts.
        boxes = find_boxes(reply)
        filled = [box for box in boxes if box.closed and box.contents]
        if filled and filled[-1].contents.startswith(boxes[-1].contents):
            return offered_answer(reply, filled)
        return self.read_prose(problem, own_turn(reply))


def _is_final(found: Found, verdict: Verdict) -> bool:
    """Whether lenient grading looks no further. A whole reply that is wrong may hold an answer."""
    if found.form == PLAIN:
        return verdict.correct
    return found.form == BOXED or verdict.extracted is not None


def _as_reasoning(solution: str) -> str:
    """The solution with all of its last turn inside one pair of `<think>` tags."""
    last_turn = _EARLIER_TURNS.sub("", solution, count=1)
    parts = re.split(f"{THINK_OPEN}|{THINK_CLOSE}", with_think_tags(last_turn))
    thought = "\n".join(part.strip() for part in parts if part.strip())
    earlier = solution.removesuffix(last_turn)
    return f"{earlier}{THINK_OPEN}\n{thought}\n{THINK_CLOSE}\n\n" if thought else earlier
