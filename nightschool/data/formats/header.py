"""Finding a table's header, and naming each row's cells by it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from statistics import median_high
from string import ascii_uppercase

from nightschool.config.stages.data import Source
from nightschool.core.errors import InputError
from nightschool.core.text import excerpt
from nightschool.data.formats import reasons
from nightschool.data.formats.layout import Layout, could_hold_problems, fitting_grader
from nightschool.data.formats.rows import BadRow, Reading, Row, Unreadable

MOST_TITLE_ROWS = 50

Line = tuple[int, Sequence[object]]
"""A row of a table before its cells have names: its line number and its cells."""


class NoHeader(InputError):
    """No row names the columns that a problem needs."""


def is_header(cells: Sequence[object], source: Source) -> bool:
    return could_hold_problems(_names(cells), source)


def checked_layout(names: Sequence[str], reading: Reading) -> Layout:
    """The layout of a table with this header. Refuses the file if a needed column is missing."""
    try:
        layout = Layout.of([name for name in names if name], reading.settings)
    except BadRow as twins:
        raise reading.refusal(
            f"has two columns with one name: {excerpt(twins.shown)}. Rename or remove one of them."
        ) from None
    if layout.missing or not layout.is_complete:
        raise _no_header(names, reading)
    return layout


def named_rows(
    lines: Iterable[Line | Unreadable], reading: Reading, *, allow_remarks: bool = False
) -> Iterator[Row | Unreadable]:
    """The rows under the header, without the blank ones.

    A row with text to the right of the last named column is set aside, unless `allow_remarks`.
    """
    filled = (line for line in lines if isinstance(line, Unreadable) or _has_text(line[1]))
    names, first_rows = _header(list(islice(filled, MOST_TITLE_ROWS + 1)), reading)
    places = [(name, place) for place, name in enumerate(names) if name]
    for line in chain(first_rows, filled):
        if isinstance(line, Unreadable):
            yield line
            continue
        number, cells = line
        if reading.settings.header and _names(cells[: len(names)]) == names:
            reading.note("a repeated header is skipped", number)
        elif len(cells) == 1 and str(cells[0]).strip() == "```":
            reading.note("a Markdown fence is skipped", number)
        elif not allow_remarks and _overflows(cells, names):
            yield Unreadable(number, reasons.EXTRA_CELLS, " | ".join(map(str, cells)))
        else:
            width = len(cells)
            yield Row(number, {n: cells[p] if p < width else None for n, p in places})


def _header(
    head: list[Line | Unreadable], reading: Reading
) -> tuple[list[str], list[Line | Unreadable]]:
    """The names of the columns, and those of a table's first lines that are rows."""
    if not head:
        return [], []
    source = reading.settings
    table = [[line.text] if isinstance(line, Unreadable) else _names(line[1]) for line in head]
    if not source.header:
        names = [str(place + 1) for place in range(max(map(len, table)))]
        return _checked(names, reading), head
    usual_width = median_high(map(_width, table))
    for place, line in enumerate(head):
        # Where any columns may be read, only its width tells the header from a title.
        fits = (
            _width(table[place]) >= usual_width
            if source.reads_any_column
            else is_header(table[place], source)
        )
        if fits and not isinstance(line, Unreadable):
            for above in head[:place]:
                reading.note("a row above the header is skipped", above[0])
            return _checked(table[place], reading), head[place + 1 :]
    if (names := _quiz_names(table)) and could_hold_problems(names, source):
        reading.note("there is no header, so a row is read as a question, its options and a letter")
        return names, head
    likeliest = max(table, key=lambda names: min(2, sum(map(bool, names))))
    raise _no_header(likeliest, reading, may_be_row=True)


def _checked(names: list[str], reading: Reading) -> list[str]:
    if not reading.settings.reads_any_column:
        checked_layout(names, reading)
    return names


def _quiz_names(table: list[list[str]]) -> list[str]:
    """Names for a table in which each row is a question, three or more options, and a letter."""
    width = max(map(_width, table))
    letters = list(ascii_uppercase[: max(0, width - 2)])
    if len(letters) < 3 or not all(
        _width(row) == width and row[width - 1] in letters for row in table
    ):
        return []
    # The first column may instead hold ids, which have no spaces, or topics, which repeat.
    questions = {row[0] for row in table if " " in row[0]}
    return ["question", *letters, "answer"] if 2 * len(questions) > len(table) else []


def _no_header(names: Sequence[str], reading: Reading, *, may_be_row: bool = False) -> NoHeader:
    names, source = [name for name in names if name], reading.settings
    layout = Layout.of(names, source)
    if layout.missing:
        lack, cure = f"no column {layout.missing[0]}", "Correct the source's columns"
        if layout.missing[0].isdecimal() and may_be_row:
            cure = "If that line is a row, set the source's header to false (--no-header)"
    elif layout.question:
        lack = "no column for the answer"
        grader = fitting_grader(names, source)
        cure = (
            f"Set the source's grader to {grader}, or name" if grader else "Name"
        ) + " it in columns.answer, or set the source's unlabelled to true if there is none"
    else:
        lack = "no column for the question"
        names_wanted = "question and answer" if layout.needs_answer else "question"
        cure = f"Add a header with {names_wanted}, or name the column in columns.question"
        if not source.header:
            cure = "Give its number in columns.question, and the answer's in columns.answer"
        elif may_be_row:
            cure += (
                ". If that line is a row, name the columns by position: header: false, columns: "
                f"{{question: 1, answer: {max(2, len(names))}}}"
            )
            cure += ", and any options in columns.choices" if len(names) > 2 else ""
    found = excerpt(", ".join(names))
    return NoHeader(f"{reading.address} has {lack}, only: {found}. {cure}.")


def _width(row: Sequence[str]) -> int:
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)


def _names(cells: Sequence[object]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in cells]


def _has_text(cells: Iterable[object]) -> bool:
    return any(cell is not None and str(cell).strip(" \t\n\xa0\x1a") for cell in cells)


def _overflows(cells: Sequence[object], names: Sequence[str]) -> bool:
    """Whether there is text to the right of the last name: a sign of a stray delimiter."""
    if len(cells) <= len(names) and names[-1]:
        return False
    last = max(place for place, name in enumerate(names) if name)
    return _has_text(cells[last + 1 :])
