"""Converting a row's cells to a problem."""

import datetime
import re
from functools import lru_cache
from pathlib import Path

from nightschool.core.text import excerpt
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_structure, cell_text
from nightschool.data.formats.columns import Getter, Layout
from nightschool.data.formats.rows import BadRow, Note, Reading, Row
from nightschool.data.ingest import answers
from nightschool.data.ingest.answers import Worked, split_solution
from nightschool.data.ingest.by_grader import (
    Databases,
    Posed,
    grader_extra,
    pose_program,
    written_answer,
    written_rubric,
)
from nightschool.data.ingest.choices import Options
from nightschool.data.ingest.messages import Exchange, exchange
from nightschool.types.problem import Problem

_BARE_ANSWER = re.compile(r"\$[^$\n]+\$|(?=\D*\d)\S+")
_MOJIBAKE = re.compile("â€|Ã[\u00a0-\u00bf\u2014]|Â[\u00a0-\u00bf]|\ufffd")
_TOTAL = re.compile("(?:grand |sub)?totals?:?|sum:?|average:?", re.IGNORECASE)
_MOST_LAYOUTS_NOTED = 5


class Converter:
    """Converts the rows of one file, and notes what it had to guess."""

    def __init__(self, reading: Reading, source: str, root: Path) -> None:
        self._reading = reading
        self._settings = reading.settings
        self._source = source
        self._is_math = reading.settings.grader == "math"
        is_sql = reading.settings.grader == "sql"
        self._databases = Databases(root, reading.settings) if is_sql else None
        self._free_form = grader_extra(root, reading.settings)
        self._layout = lru_cache(maxsize=256)(self._find_layout)
        self._layouts_noted = 0
        self._read_two_ways = Note()

    def problem(self, row: Row) -> Problem:
        """The problem in a row. Raises BadRow if the row must be set aside."""
        layout = self._layout(tuple(row.cells))
        said = self._exchange(layout, row)
        question, answer, solution, extra = self._pose(layout, row, said)
        if len(question) + len(answer) + len(solution) > self._reading.limits.row_characters:
            raise BadRow(reasons.TOO_LONG)
        if not question.isascii() and _MOJIBAKE.search(question):
            self._reading.note("the question looks garbled by an earlier wrong encoding", row.line)
        return Problem(
            question=question,
            answer=answer,
            solution=solution or None,
            source=self._source,
            tags=self._tags(layout, row),
            grader=self._settings.grader,
            extra=extra,
        )

    def finish(self) -> None:
        """Add the warnings that depend on the whole file. Call it after the last row."""
        if self._reading.comma_may_be_decimal and self._read_two_ways.rows:
            message = (
                "an answer like 1,234 or 1.234 is ambiguous in this file. It is kept as written, "
                "where a point is the decimal mark. Set the source's decimal to point or comma"
            )
            self._reading.notes[message] = self._read_two_ways

    def _exchange(self, layout: Layout, row: Row) -> Exchange:
        cell = _cell(layout.question, row)
        said = exchange(cell) or Exchange(user=cell_text(cell))
        if not said.user:
            raise BadRow(reasons.NO_QUESTION, _lacking(layout))
        answers.refuse_cell_error(said.user)
        if _TOTAL.fullmatch(said.user):
            raise BadRow(reasons.TOTALS)
        if said.system:
            self._reading.note("the system message is left out", row.line)
        return said

    def _pose(self, layout: Layout, row: Row, said: Exchange) -> Posed:
        if self._settings.grader == "code":
            return self._program(layout, row, said)
        if self._databases:
            return self._query(self._databases, layout, row, said)
        if self._free_form:
            return Posed(said.user, *self._as_written(layout, row, said), self._free_form)
        answer = solution = ""
        if layout.needs_answer:
            answer, solution = self._answer_and_solution(layout, row, said.assistant)
        if self._settings.grader == "choice":
            options = Options.of([getter.of(row.cells) for getter in layout.choices])
            if options.texts:
                letter = answer and options.letter(answer, self._settings.first_choice)
                extra = {"choices": list(options.texts)}
                return Posed(options.shown_in(said.user), letter, solution, extra)
        elif layout.choices and len(answer) == 1 and answer.isupper():
            raise BadRow(reasons.HIDDEN_CHOICES)
        return Posed(said.user, answer, solution, {})

    def _program(self, layout: Layout, row: Row, said: Exchange) -> Posed:
        cell = _cell(layout.solution, row)
        solution = _indent(cell) + (_reply(_steps(cell)) or said.assistant)
        tests, entry_point = _cell(layout.answer, row), cell_text(_cell(layout.entry_point, row))
        return pose_program(self._settings.code, said.user, tests, solution, entry_point)

    def _query(self, databases: Databases, layout: Layout, row: Row, said: Exchange) -> Posed:
        query = solution = ""
        if layout.needs_answer:
            query = _reply(_cell(layout.answer, row))
            solution = _reply(_steps(_cell(layout.solution, row))) or said.assistant
        name = cell_text(_cell(layout.database, row))
        posed = databases.pose_query(said.user, query, solution, name)
        if layout.needs_answer and not posed.answer:
            raise BadRow(reasons.NO_QUERY, _lacking(layout))
        return posed

    def _as_written(self, layout: Layout, row: Row, said: Exchange) -> tuple[str, str]:
        """The reference and the solution, uncleaned, for a judge or for the user's own grader."""
        if self._settings.unlabelled:
            return "", ""
        cell, judge = _cell(layout.answer, row), self._settings.judge
        solution = _reply(_steps(_cell(layout.solution, row))) or said.assistant
        if judge.against == "rubric":
            answer = written_rubric(cell, judge.criteria)
        elif self._settings.grader == "judge":
            answer = _reply(cell) or solution
        else:
            answer = written_answer(cell)
        answers.refuse_cell_error(answer)
        if not answer:
            raise BadRow(reasons.NO_REFERENCE, _lacking(layout))
        return answer, solution

    def _answer_and_solution(self, layout: Layout, row: Row, reply: str) -> tuple[str, str]:
        cell = _cell(layout.answer, row)
        stated = _reply(cell)
        answers.refuse_cell_error(stated)
        worked = split_solution(_reply(_steps(_cell(layout.solution, row))) or reply)
        if "####" in stated or "\\boxed" in stated:
            within = split_solution(stated)
            if within.answer:
                return self._marked(within, row.line), worked.solution or within.solution
            if stated.endswith("####"):
                raise BadRow(reasons.NO_ANSWER)
        if worked.answer and stated in {"", worked.answer}:
            return self._marked(worked, row.line), worked.solution
        if stated:
            answer = self._stated(stated, cell, row.line)
            if self._is_math and answers.are_different_numbers(answer, worked.answer):
                raise BadRow(reasons.TWO_ANSWERS, f"{worked.answer}, where the answer is {answer}")
            return answer, worked.solution
        if layout.answer is None and _BARE_ANSWER.fullmatch(worked.solution):
            self._reading.note("a solution that is only a value is taken as the answer", row.line)
            return self._stated(worked.solution, worked.solution, row.line), ""
        raise BadRow(reasons.NO_ANSWER, _lacking(layout))

    def _marked(self, worked: Worked, line: int) -> str:
        """The answer that a worked solution marks with `####` or with a box."""
        # In a LaTeX box, 1,3 is a list and no decimal number, unless the settings say otherwise.
        if worked.is_boxed and self._settings.decimal != "comma":
            return worked.answer
        return self._stated(worked.answer, worked.answer, line)

    def _stated(self, answer: str, cell: object, line: int) -> str:
        """Clean up an answer typed into a cell, which a spreadsheet may have changed."""
        if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
            if self._settings.grader != "exact":
                raise BadRow(reasons.DATE, answer)
            self._reading.note("the answer is stored as a date, and read as year-month-day", line)
        if not self._is_math or not isinstance(cell, str):
            return answer
        if self._settings.decimal is None and answers.reads_two_ways(answer):
            self._read_two_ways.add(line)
        if answers.looks_shortened(answer):
            self._reading.note("an answer like 1.23457E+11 may have lost digits in Excel", line)
        try:
            return answers.math_answer(answer, self._settings.decimal)
        except BadRow as bad:
            self._reading.comma_may_be_decimal |= bad.reason == reasons.DECIMAL_COMMA
            raise

    def _tags(self, layout: Layout, row: Row) -> tuple[str, ...]:
        cell = cell_structure(_cell(layout.tags, row))
        own = cell if isinstance(cell, list) else re.split("[,;]", cell_text(cell))
        return tuple(dict.fromkeys(filter(None, (*self._settings.tags, *map(cell_text, own)))))

    def _find_layout(self, names: tuple[str, ...]) -> Layout:
        layout = Layout.of(names, self._settings)
        if layout.question and self._layouts_noted < _MOST_LAYOUTS_NOTED:
            self._layouts_noted += 1
            self._note_layout(layout, names)
        return layout

    def _note_layout(self, layout: Layout, names: tuple[str, ...]) -> None:
        note = self._reading.note
        for part in ("question", "answer", "solution", "tags"):
            getter = getattr(layout, part)
            if getter and str(getter) != part and not getattr(self._settings.columns, part):
                note(f"the {part} is read from {excerpt(str(getter))}")
        if unused := [name for name in names if name not in layout.names]:
            note(f"columns not used: {excerpt(', '.join(unused))}")
        if layout.missing:
            note(_lacking(layout))
        if layout.choices and self._settings.grader != "choice":
            note("there seem to be options, which are shown only if the source's grader is choice")


def _cell(getter: Getter | None, row: Row) -> object:
    return getter.of(row.cells) if getter else None


def _reply(cell: object) -> str:
    said = exchange(cell)
    return said.assistant if said else cell_text(cell)


def _steps(cell: object) -> object:
    """Join a solution that is a list of steps into one text. Any other cell is unchanged."""
    if isinstance(cell, list) and all(isinstance(step, str) for step in cell):
        return "\n".join(cell)
    return cell


def _indent(cell: object) -> str:
    """The indentation of a cell's first line, which `cell_text` trims and code needs."""
    if not isinstance(cell, str):
        return ""
    return cell.removesuffix(cell.lstrip()).rpartition("\n")[2]


def _lacking(layout: Layout) -> str:
    return f"there is no column {', '.join(layout.missing)}" if layout.missing else ""
