"""The `exact` grader: the same text, apart from letter case, spacing and typesetting."""

import re

from nightschool.grading.extract.latex import plain, unwrap
from nightschool.grading.extract.prose import last_number, numbers_in, stated_answers
from nightschool.grading.extract.short_answer import ShortAnswerGrader
from nightschool.types.problem import Problem, normalise

_ESCAPE = re.compile(r"\\([ %$&#_{}])")
_SPACE = re.compile(
    r"(?<!\\)\\(?:[,;:]|(?:q?quad|space|enspace|thinspace)\b)|(?<=[\w}])~(?=[\w\\])"
)
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u02bc\u201c\u201d。", "'''\"\".")
_QUOTED = re.compile(r"\"(.+)\"|'(.+)'")


class ExactGrader(ShortAnswerGrader):
    def difference(self, problem: Problem, answer: str) -> str | None:
        return (
            None if canonical_text(answer) == canonical_text(problem.answer) else "different text"
        )

    def read_prose(self, problem: Problem, text: str) -> str | None:
        if stated := next(stated_answers(text), None):
            return stated
        if numbers_in(problem.answer) == [problem.answer]:
            return last_number(text, problem.question)
        return text.rpartition("\n")[2]


def canonical_text(text: str) -> str:
    """Normalise text for comparison, removing LaTeX wrappers, quotes and a final full stop."""
    spaced = _SPACE.sub(" ", plain(text)).translate(_STRAIGHT_QUOTES)
    bare = normalise(_ESCAPE.sub(r"\1", unwrap(spaced)))
    if quoted := _QUOTED.fullmatch(bare.removesuffix(".")):
        bare = quoted.expand(r"\1\2")
    return bare.removesuffix(".") or bare
