"""Posing a row that has one final answer, as multiple choice where its shape says so."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from string import ascii_uppercase

from nightschool.config.data import Source
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_text
from nightschool.data.formats.rows import BadRow
from nightschool.data.ingest.by_grader import Posed
from nightschool.data.ingest.choices import Options, first_number, listed_options, named_letter
from nightschool.data.ingest.final_answers import Final
from nightschool.data.ingest.record import Record
from nightschool.types.problem import ACCEPTED

CHOICE, MATH = "choice", "math"
_POINTS_AT_OPTIONS = re.compile(r"\b(?:of these|the following|options?|choices?)\b", re.IGNORECASE)
_OPERAND = re.compile(r"-?[\d.]+")
_NUMBERED = (
    "The answers may be positions: set the source's first_choice to 0 or 1, whichever numbers the "
    "first option. If they are values, give each row's among its options."
)


class Quiz:
    """Decides whether a row is multiple choice, and poses it.

    The default grader gives way to `choice`, since no answer to a hidden option can be right.
    """

    def __init__(self, source: Source, records: Callable[[], Iterator[Record]]) -> None:
        self._source, self._records = source, records

    def pose(
        self, record: Record, question: str, final: Callable[[bool], Final]
    ) -> tuple[str, Posed]:
        """The row's grader and problem. `final` reads its answer, as mathematics or as text."""
        grader = self._source.grader
        has_options = bool(record.layout.choices or record.layout.distractors)
        if grader == CHOICE or has_options:
            plainly = final(False)
            if posed := self._as_choice(record, question, plainly):
                if grader not in (CHOICE, MATH):
                    raise BadRow(reasons.HIDDEN_CHOICES)
                if grader == MATH:
                    record.reading.note(
                        "rows with options are posed with them, and graded by choice"
                    )
                return CHOICE, posed
        answer, solution, accepted = final(grader == MATH)
        if grader == MATH and _names_listed_option(answer.removeprefix("(").rstrip(")"), question):
            record.reading.note("rows whose question lists options are graded by choice")
            grader, answer = CHOICE, named_letter(answer)
        return grader, Posed(
            question, answer, solution, {ACCEPTED: [*accepted]} if accepted else {}
        )

    def _as_choice(self, record: Record, question: str, final: Final) -> Posed | None:
        """The row with its options shown, or None if it has none or is better off without."""
        answer, is_asked = final.answer, self._source.grader == CHOICE
        if record.layout.distractors:
            if not answer or self._source.grader not in (CHOICE, MATH):
                return None
            options = Options.shuffled(question, answer, record.cells(record.layout.distractors))
            return _posed(question, final, options, lambda text: _letter_of_text(options, text))
        try:
            options = Options.of(record.cells(record.layout.choices))
        except BadRow as bad:
            if is_asked or named_letter(answer) or _POINTS_AT_OPTIONS.search(question):
                bad.column = ", ".join(map(str, record.layout.choices))
                raise
            return None
        if not options.texts or not (is_asked or _may_be_options(record, answer, options)):
            return None
        first = self._first if answer.isdecimal() and answer not in options.labels else None
        if not is_asked and first is None and not self._needs_options(question, answer, options):
            record.reading.note(
                "there seem to be options, which are shown only if the grader is choice"
            )
            return None
        try:
            return _posed(question, final, options, lambda text: options.letter(text, first))
        except BadRow as bad:
            bad.column = str(record.layout.answer or "")
            bad.cure = _NUMBERED if answer.isdecimal() and first is None else ""
            raise

    def _needs_options(self, question: str, answer: str, options: Options) -> bool:
        """Whether a row makes no sense as an open question, under a grader other than choice."""
        if answer not in options.texts:
            is_position = (
                answer.isdecimal() and len(answer) < 3 and int(answer) <= len(options.texts)
            )
            if is_position or answer in options.labels or named_letter(answer):
                return True
        is_number = any(map(str.isdigit, answer))
        return self._source.grader == MATH and (
            bool(_POINTS_AT_OPTIONS.search(question)) or not is_number
        )

    @cached_property
    def _first(self) -> int | None:
        """The number of the first option, from the settings or from a pass over the file."""
        if self._source.first_choice is not None:
            return self._source.first_choice
        return first_number(self._numbered())

    def _numbered(self) -> Iterator[tuple[str, Options]]:
        for record in self._records():
            with suppress(BadRow):
                answer = record.read("answer", cell_text)
                options = Options.of(record.cells(record.layout.choices))
                if answer and options.texts:
                    yield answer, options


def _may_be_options(record: Record, answer: str, options: Options) -> bool:
    """Whether cells may be options, as the operands `a` and `b` beside a sum's answer are not."""
    is_bare = all(len(str(column)) == 1 for column in record.layout.choices)
    if is_bare and not named_letter(answer):
        return not any(_OPERAND.fullmatch(text) for text in options.texts)
    return True


def _posed(
    question: str, final: Final, options: Options, letter: Callable[[str], str]
) -> Posed | None:
    if not options.texts:
        return None
    extra: dict[str, object] = {"choices": list(options.texts)}
    if final.accepted:
        raise BadRow(
            reasons.NO_SUCH_CHOICE,
            ", ".join((final.answer, *final.accepted)),
            cure="If a reply must give several options, set the source's grader to set.",
        )
    return Posed(
        options.shown_in(question), final.answer and letter(final.answer), final.solution, extra
    )


def _letter_of_text(options: Options, text: str) -> str:
    return ascii_uppercase[options.texts.index(text)]


def _names_listed_option(answer: str, question: str) -> bool:
    is_letter = len(answer) == 1 and answer in ascii_uppercase
    return is_letter and ascii_uppercase.index(answer) < len(listed_options(question))
