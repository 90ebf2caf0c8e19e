"""Reading a row's final answer and worked solution, for the math, choice and exact graders."""

import datetime
import re
from typing import NamedTuple

from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_json, cell_structure
from nightschool.data.formats.columns import key
from nightschool.data.formats.layout import fitting_grader
from nightschool.data.formats.rows import BadRow, Note, Reading
from nightschool.data.ingest.conversation import reply_text, turns
from nightschool.data.ingest.posing import answers
from nightschool.data.ingest.posing.answers import Worked, split_solution
from nightschool.data.ingest.posing.forms import answer_in_form
from nightschool.data.ingest.posing.references import aliases
from nightschool.data.ingest.record import Record
from nightschool.grading.graders import Graders
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning

_BARE_ANSWER = re.compile(r"\$[^$\n]+\$|(?=\D*\d)\S+")
_UNANSWERABLE = "Give such rows an answer such as `unanswerable` in a transform, or leave them out."
_ONLY_THE_ANSWER = (
    "a solution that is only the answer is not trained on, as that would teach guessing. To train "
    "on it, set prompt.answer to plain, or the source's grader to label"
)


def _holds_object(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_holds_object, value)) and not turns(value)
    return isinstance(value, dict) and bool(value)


class Final(NamedTuple):
    answer: str = ""
    solution: str = ""
    accepted: tuple[str, ...] = ()
    """Other answers that are as right."""


class FinalAnswers:
    """Reads the answers of one file, and notes what a spreadsheet may have done to them."""

    def __init__(self, reading: Reading, graders: Graders) -> None:
        self._reading = reading
        self._settings = reading.settings
        self._graders = graders
        self._read_two_ways = Note()

    def read(self, record: Record, reply: str, forms: list[str], *, is_math: bool) -> Final:
        """The answer in the row's own column or else in `reply`, which is its worked solution."""
        final = record.read("answer", lambda cell: self._read(record, cell, reply, forms, is_math))
        if final.solution or not reply:
            return final
        if self._settings.columns.solution:
            return final._replace(solution=final.answer)
        if not forms:
            record.note(_ONLY_THE_ANSWER)
        return final

    def finish(self) -> None:
        """Add the warnings that depend on the whole file. Call it after the last row."""
        if self._reading.comma_may_be_decimal and self._read_two_ways.rows:
            message = (
                "an answer like 1,234 or 1.234 is ambiguous in this file. It is kept as written, "
                "where a point is the decimal mark. Set the source's decimal to point or comma"
            )
            self._reading.notes[message] = self._read_two_ways

    def _read(
        self, record: Record, cell: object, reply: str, forms: list[str], is_math: bool
    ) -> Final:
        if isinstance(cell, dict) and cell.get("answer_start") == []:  # As in SQuAD 2.
            raise BadRow(reasons.NO_ANSWER, cure=_UNANSWERABLE)
        listed = self._aliases(record, cell, is_math)
        cell = listed[0] if listed else cell
        stated, accepted = reply_text(cell), tuple(listed[1:])
        answers.refuse_cell_error(stated)

        def cleaned(answer: str, *, is_boxed: bool = False) -> str:
            # In a LaTeX box, 1,3 is a list and no decimal number, unless the settings say so.
            is_as_meant = not is_math or (is_boxed and self._settings.decimal != "comma")
            return answer if is_as_meant else self._math(answer, record)

        worked = self._split(reply, forms, is_math)
        if "####" in stated or "\\boxed" in stated:
            within = self._split(stated, forms, is_math)
            if within.answer:
                answer = cleaned(within.answer, is_boxed=within.is_boxed)
                return Final(answer, worked.solution or within.solution, accepted)
            if stated.endswith("####"):
                raise BadRow(reasons.NO_ANSWER)
        if worked.answer and stated in {"", worked.answer}:
            return Final(
                cleaned(worked.answer, is_boxed=worked.is_boxed), worked.solution, accepted
            )
        if stated:
            self._check_date(cell, stated, record)
            answer = cleaned(stated) if isinstance(cell, str) else stated
            if is_math and answers.are_different_numbers(answer, worked.answer):
                raise BadRow(reasons.TWO_ANSWERS, f"{worked.answer}, where the answer is {answer}")
            return Final(answer, worked.solution, accepted)

        reasoning, said = (part.strip() for part in split_reasoning(worked.solution))
        is_short = not is_math and said and "\n" not in said and not answers.is_prose(said)
        if record.layout.answer is None and (is_short or _BARE_ANSWER.fullmatch(said)):
            record.note("a solution that is only a value is taken as the answer")
            return Final(cleaned(said), worked.solution if reasoning else "")
        raise record.lacking(reasons.NO_ANSWER, cure=self._cure(record, said))

    def _aliases(self, record: Record, cell: object, is_math: bool) -> list[str]:
        """The answers that a cell lists as equally right, or none if it holds one answer."""
        is_plural = key(str(record.layout.answer)).endswith("answers")
        if isinstance(cell, str) and not (is_math or is_plural):
            return []  # The text to match may itself be a list, such as a program's output.
        listed = aliases(cell)
        if is_math and not listed and _holds_object(fields := cell_structure(cell)):
            raise BadRow(reasons.STRUCTURED, cell_json(fields))
        if len(listed) > 1:
            if is_math and all(map(answers.is_formula, listed)):
                first = Problem("", listed[0])
                if not all(self._graders.same_answer(first, each) for each in listed[1:]):
                    raise BadRow(reasons.SEVERAL_NUMBERS, ", ".join(listed))
            record.note("any one of the listed answers is right. To ask for all, set grader to set")
        return listed

    def _split(self, text: str, forms: list[str], is_math: bool) -> Worked:
        worked = split_solution(text)
        if not worked.answer:
            return worked._replace(
                answer=answer_in_form(text, forms, self._graders), is_boxed=False
            )
        if is_math and worked.is_boxed and text.count("\\boxed") > 1:
            # Boxes that are listed together are parts of one answer, or spellings of one value.
            *earlier, last = answers.final_boxes(text)
            problem = Problem("", last)
            parts = [each for each in earlier if not self._graders.same_answer(problem, each)]
            return worked._replace(answer=", ".join(dict.fromkeys([*parts, last])))
        return worked

    def _check_date(self, cell: object, answer: str, record: Record) -> None:
        if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
            if self._settings.grader != "exact":
                raise BadRow(reasons.DATE, answer)
            record.note("the answer is stored as a date, and read as year-month-day")

    def _math(self, answer: str, record: Record) -> str:
        """Clean up an answer typed into a cell, which a spreadsheet may have changed."""
        if self._settings.decimal is None and answers.reads_two_ways(answer):
            self._read_two_ways.add(record.row.line)
        if answers.looks_shortened(answer):
            record.note("an answer like 1.23457E+11 may have lost digits in Excel")
        try:
            return answers.math_answer(answer, self._settings.decimal)
        except BadRow as bad:
            self._reading.comma_may_be_decimal |= bad.reason == reasons.DECIMAL_COMMA
            raise

    def _cure(self, record: Record, reply: str) -> str:
        """Advice for a row that has no column for its answer, by what it has instead."""
        if record.layout.answer:
            return ""
        if not reply:
            grader = fitting_grader(record.row.cells, self._settings)
            if record.layout.is_complete or not grader:
                return ""
            return f"Set the source's grader to {grader}, or name the column in columns.answer."
        if isinstance(cell_structure(reply), list | dict) or reply.startswith("```json"):
            return "The reply is JSON: set the source's grader to json."
        if len(reply.split()) <= 3:
            return "The reply is short: set the source's grader to label for classes, or to exact."
        return (
            "The reply marks no answer with \\boxed{} or ####. To train on such replies as they "
            "are, set the source's grader to none. Or name the answer's column in columns.answer."
        )
