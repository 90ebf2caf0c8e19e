"""Finding a table's header, and naming each row's cells by it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from nightschool.config.data import Source
from nightschool.core.errors import InputError
from nightschool.core.text import excerpt
from nightschool.data.formats import reasons
from nightschool.data.formats.columns import Layout, could_hold_problems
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
    names = _header(filled, reading)
    places = [(name, place) for place, name in enumerate(names) if name]
    for line in filled:
        if isinstance(line, Unreadable):
            yield line
            continue
        number, cells = line
        if _names(cells[: len(names)]) == names:
            reading.note("a repeated header is skipped", number)
        elif len(cells) == 1 and str(cells[0]).strip() == "```":
            reading.note("a Markdown fence is skipped", number)
        elif not allow_remarks and _overflows(cells, names):
            yield Unreadable(number, reasons.EXTRA_CELLS, " | ".join(map(str, cells)))
        else:
            width = len(cells)
            yield Row(number, {n: cells[p] if p < width else None for n, p in places})


def _header(lines: Iterator[Line | Unreadable], reading: Reading) -> list[str]:
    above: list[Line] = []
    for line in islice(lines, MOST_TITLE_ROWS + 1):
        if isinstance(line, Unreadable):
            above.append((line.line, [line.text]))
        elif is_header(line[1], reading.settings):
            for number, _ in above:
                reading.note("a row above the header is skipped", number)
            checked_layout(names := _names(line[1]), reading)
            return names
        else:
            above.append(line)
    if above:
        candidates = (_names(cells) for _, cells in above)
        raise _no_header(max(candidates, key=lambda names: min(2, sum(map(bool, names)))), reading)
    return []


def _no_header(names: Sequence[str], reading: Reading) -> NoHeader:
    names = [name for name in names if name]
    layout = Layout.of(names, reading.settings)
    if layout.missing:
        lack, cure = f"no column {layout.missing[0]}", "Correct the source's columns"
    elif layout.question:
        lack = "no column for the answer"
        cure = "Name it in columns.answer, or set the source's unlabelled to true if there is none"
    else:
        lack = "no column for the question"
        names_wanted = "question and answer" if layout.needs_answer else "question"
        cure = f"Add a header with {names_wanted}, or name the column in columns.question"
    found = excerpt(", ".join(names))
    return NoHeader(f"{reading.address} has {lack}, only: {found}. {cure}.")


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
