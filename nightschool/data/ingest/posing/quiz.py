"""Posing a row that has one final answer, as multiple choice where its shape says so."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from string import ascii_uppercase

from nightschool.config.stages.data import Source
from nightschool.core.text import excerpt
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_text
from nightschool.data.formats.rows import BadRow
from nightschool.data.ingest.by_grader import Posed
from nightschool.data.ingest.posing.choices import Numbering, Options, listed_options, named_letter
from nightschool.data.ingest.posing.final_answers import Final
from nightschool.data.ingest.record import Record
from nightschool.types.problem import ACCEPTED

CHOICE, MATH = "choice", "math"
_POINTS_AT_OPTIONS = re.compile(r"\b(?:of these|the following|options?|choices?)\b", re.IGNORECASE)
_OPERAND = re.compile(r"-?[\d.]+")


class Quiz:
    """Decides whether a row is multiple choice, and poses it.

    The default grader gives way to `choice`, since no answer to a hidden option can be right.
    """

    def __init__(self, source: Source, records: Callable[[], Iterator[Record]]) -> None:
        """`records` gives all the file's rows, which may show how its answers number options."""
        self._source, self._records = source, records

    def pose(
        self, record: Record, question: str, final: Callable[[bool], Final]
    ) -> tuple[str, Posed]:
        """The row's grader and problem. `final` reads its answer, as mathematics or as text."""
        grader = self._source.grader
        has_options = record.layout.choices or record.layout.distractors
        if has_options and (posed := self._with_options(record, question, final(False))):
            if grader == MATH:
                record.reading.note("rows with options are posed with them, and graded by choice")
            return CHOICE, posed
        answer, solution, accepted = final(grader == MATH)
        if grader == MATH and _names_listed_option(answer, question):
            record.reading.note("rows whose question lists options are graded by choice")
            grader, answer = CHOICE, named_letter(answer)
        extra = {ACCEPTED: list(accepted)} if accepted else {}
        return grader, Posed(question, answer, solution, extra)

    def _with_options(self, record: Record, question: str, final: Final) -> Posed | None:
        """The row with its options shown, or None if it has none or is an open question."""
        answer = final.answer
        if record.layout.distractors:
            options = Options.shuffled(question, answer, record.cells(record.layout.distractors))
        else:
            options = self._listed(record, question, answer)
        if not options.texts:
            return None
        if self._source.grader not in (CHOICE, MATH):
            raise BadRow(reasons.HIDDEN_CHOICES)
        try:
            if final.accepted:
                raise BadRow(reasons.SEVERAL_CHOICES, ", ".join((answer, *final.accepted)))
            letter = answer and self._letter(record, options, options.respelled(answer))
        except BadRow as bad:
            bad.column = excerpt(str(record.layout.answer or ""))
            raise
        extra = {"choices": list(options.texts)}
        return Posed(options.shown_in(question), letter, final.solution, extra)

    def _listed(self, record: Record, question: str, answer: str) -> Options:
        """The row's options, if the grader asks for them or the row makes no sense without."""
        is_asked = self._source.grader == CHOICE
        points_at_them = self._source.grader == MATH and _POINTS_AT_OPTIONS.search(question)
        try:
            options = Options.of(record.cells(record.layout.choices))
        except BadRow as bad:
            if not (is_asked or points_at_them or named_letter(answer)):
                return Options(())
            bad.column = excerpt(", ".join(map(str, record.layout.choices)))
            raise
        if is_asked or not options.texts:
            return options
        if _may_be_options(record, answer, options):
            is_word = self._source.grader == MATH and not any(map(str.isdigit, answer))
            if points_at_them or is_word or self._is_pointer(options.respelled(answer), options):
                return options
        record.reading.note(
            "there seem to be options, which are shown only if the grader is choice"
        )
        return Options(())

    def _is_pointer(self, answer: str, options: Options) -> bool:
        """Whether an answer gives an option's label, letter or position, in place of its text."""
        if options.may_number(answer) and self._numbering.is_by_position:
            return True
        is_mark = answer in options.labels or named_letter(answer) or options.may_number(answer)
        return bool(is_mark) and answer not in options.texts

    def _letter(self, record: Record, options: Options, answer: str) -> str:
        if record.layout.distractors:
            return ascii_uppercase[options.texts.index(answer)]
        if not answer.isdecimal() or (
            answer in options.labels and self._source.first_choice is None
        ):
            return options.letter(answer, None)
        is_by_position, first = self._numbering
        if is_by_position and first is None:
            raise BadRow(reasons.NO_FIRST_CHOICE, answer)
        if is_by_position and self._source.first_choice is None:
            record.reading.note(
                f"the answers are read as positions among the options, from {first}"
            )
        return options.letter(answer, first)

    @cached_property
    def _numbering(self) -> Numbering:
        if self._source.first_choice is not None:
            return Numbering(True, self._source.first_choice)
        return Numbering.of(self._answers_and_options())

    def _answers_and_options(self) -> Iterator[tuple[str, Options]]:
        for record in self._records():
            with suppress(BadRow):
                answer = record.read("answer", cell_text)
                options = Options.of(record.cells(record.layout.choices))
                if answer and options.texts:
                    yield options.respelled(answer), options


def _may_be_options(record: Record, answer: str, options: Options) -> bool:
    """Whether cells may be options, as the operands `a` and `b` beside a sum's answer are not."""
    is_bare = all(len(str(column)) == 1 for column in record.layout.choices)
    if is_bare and not named_letter(answer):
        return not any(_OPERAND.fullmatch(text) for text in options.texts)
    return True


def _names_listed_option(answer: str, question: str) -> bool:
    letter = named_letter(answer) if answer.isupper() else ""
    return bool(letter) and ascii_uppercase.index(letter) < len(listed_options(question))
