"""Finding Markdown code blocks in a response, and the base class of graders that read them."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterator
from typing import ClassVar, NamedTuple

from nightschool.grading.base import BaseGrader
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning
from nightschool.types.verdict import NO_REFERENCE, UndecidedError, Verdict

_OPENING = re.compile(r"(?P<before>[^`]*)(?P<fence>`{3,}) *(?P<language>[\w+#-]*)\s*")

LONGEST_CODE = 100_000
"""The most characters of code that are graded."""


class Block(NamedTuple):
    language: str
    code: str
    closed: bool


def fenced(code: str, language: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", code))]) + "`"
    return f"{fence}{language}\n{code}\n{fence}"


def last_block(text: str, languages: Collection[str]) -> Block | None:
    """The last block marked as one of `languages`, or else the last that is not marked.

    A reply often ends by showing what its code prints, in a block without a language.
    """
    blocks = list(_blocks(text))
    marked = [block for block in blocks if block.language in languages]
    candidates = marked or [block for block in blocks if not block.language]
    return candidates[-1] if candidates else None


def _blocks(text: str) -> Iterator[Block]:
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if opening := _OPENING.fullmatch(line):
            # A block in a list is indented as far as its fence.
            margin = "" if opening["before"].strip() else opening["before"]
            code, closed = _read_block(lines, opening["fence"], margin)
            yield Block(opening["language"].lower(), code.strip("\n").rstrip(), closed)


def _read_block(lines: Iterator[str], fence: str, margin: str) -> tuple[str, bool]:
    code: list[str] = []
    for indented in lines:
        line = indented.removeprefix(margin)
        in_a_docstring = line.startswith("    ") and line.strip() == fence
        if line.rstrip().endswith(fence) and not in_a_docstring:
            return "\n".join([*code, line.rstrip().rstrip("`")]), True
        code.append(line)
    return "\n".join(code), False


class BlockGrader(BaseGrader):
    """A grader of the last code block in a response."""

    languages: ClassVar[tuple[str, ...]]
    """The language names that a block may be marked with, the usual one first."""

    @abstractmethod
    def judge(self, problem: Problem, code: str) -> tuple[float, str]:
        """Score the code, and give the reason. Raises UndecidedError if it cannot be graded."""

    @abstractmethod
    def read_prose(self, text: str) -> str | None:
        """The code in a text without a block."""

    def __call__(self, problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
        reasoning, reply = split_reasoning(response)
        block = last_block(reply, self.languages)
        if block and block.code and (block.closed or lenient):
            return self._verdict(problem, block.code)
        if lenient and not block and (code := self.read_prose(reply)):
            return self._verdict(problem, code)

        if reasoning and not reply.strip():
            reason = "nothing follows the reasoning"
        elif not block:
            reason = f"no block of {self.languages[0]} code"
        else:
            reason = f"the last code block is {'empty' if block.closed else 'not closed'}"
        return Verdict(0.0, None, reason)

    def answer_forms(self, problem: Problem, answer: str) -> list[str]:
        return [fenced(answer, self.languages[0])]

    def _verdict(self, problem: Problem, code: str) -> Verdict:
        if len(code) > LONGEST_CODE:
            reason = f"the code is longer than {LONGEST_CODE:,} characters"
            return Verdict(0.0, code[:LONGEST_CODE], reason)
        if not problem.labelled:
            return Verdict(0.0, code, NO_REFERENCE)
        try:
            score, reason = self.judge(problem, code)
        except UndecidedError as error:
            return Verdict(0.0, code, str(error), failed=True)
        return Verdict(score, code, reason)
