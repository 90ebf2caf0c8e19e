r"""The base class of graders that read the answer in a `\boxed{}`, or leniently in prose."""

from abc import abstractmethod
from dataclasses import replace

from nightschool.grading.base import BaseGrader
from nightschool.grading.extract.boxes import Box, find_boxes, last_boxed, offered_answer
from nightschool.grading.extract.prose import own_turn
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning
from nightschool.types.verdict import NO_REFERENCE, UndecidedError, Verdict

LONGEST_ANSWER = 1000
"""The most characters in an answer. The bound keeps every comparison quick."""

RESTATED = "the question's calculation, not worked out"


class BoxedGrader(BaseGrader):
    """A grader of the answer in `\\boxed{}`. Lenient grading also looks for one in prose."""

    @abstractmethod
    def difference(self, problem: Problem, answer: str) -> str | None:
        """Why an answer is not the problem's reference answer, or None when it is."""

    @abstractmethod
    def read_prose(self, problem: Problem, text: str) -> str | None:
        """The answer in a text without a box. It must not look for the reference answer there."""

    def copies_question(self, problem: Problem, answer: str) -> bool:
        """Whether an answer to an unlabelled problem only restates it, and so may not vote."""
        return False

    def __call__(self, problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
        reasoning, reply = split_reasoning(response)
        boxes = find_boxes(reply)
        if boxes and boxes[-1].closed and boxes[-1].contents:
            return self._judge(problem, offered_answer(reply, boxes))
        if lenient and (answer := self._fall_back(problem, reply, boxes)):
            return self._judge(problem, answer)

        if reasoning and not reply.strip():
            reason = "nothing follows the reasoning"
        elif not boxes:
            reason = "no answer found" if lenient else "no boxed answer"
        else:
            reason = "the last box is empty" if boxes[-1].closed else "the last box is not closed"
        return Verdict(0.0, None, reason)

    def reference_fault(self, problem: Problem) -> str | None:
        response = _boxed(problem.answer)
        verdict = self(problem, response)
        if verdict.correct:
            return None
        if last_boxed(response) != problem.answer.strip():
            return "the reference has unbalanced braces, so no box can hold it"
        return verdict.reason

    def same_answer(self, problem: Problem, other: str) -> bool:
        # Try both directions, since some forms, such as float noise, are tolerated only in the
        # reference.
        return (
            self(problem, _boxed(other)).correct
            or self(replace(problem, answer=other), _boxed(problem.answer)).correct
        )

    def as_response(self, problem: Problem, solution: str) -> str:
        if last_boxed(solution) is not None:
            return solution
        answer = last_boxed(problem.answer) or problem.answer
        return f"{solution}\nThe answer is \\boxed{{{answer}}}."

    def answer_forms(self, answer: str) -> list[str]:
        return [_boxed(answer)]

    def _fall_back(self, problem: Problem, reply: str, boxes: list[Box]) -> str | None:
        # An empty last box only echoes the prompt, and an unclosed repeat of the answer only hit
        # the token limit. In both cases the earlier box still counts.
        filled = [box for box in boxes if box.closed and box.contents]
        if filled and filled[-1].contents.startswith(boxes[-1].contents):
            return offered_answer(reply, filled)
        return self.read_prose(problem, own_turn(reply))

    def _judge(self, problem: Problem, answer: str) -> Verdict:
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


def _boxed(answer: str) -> str:
    # The space keeps a final backslash from escaping the brace.
    return rf"\boxed{{{answer} }}"
