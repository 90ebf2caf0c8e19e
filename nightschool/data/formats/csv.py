"""Reading CSV and TSV files."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Self

from nightschool.config.stages.data import Source
from nightschool.data.formats import reasons
from nightschool.data.formats.header import MOST_TITLE_ROWS, Line, is_header, named_rows
from nightschool.data.formats.rows import Reading, Row, Unreadable
from nightschool.data.formats.text import Text

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"
"""The delimiter for a file of one column. No text holds it, so the questions keep their commas."""
_EXCEL_HINT = re.compile(r'"?sep=([^"\n ])"?\n', re.IGNORECASE)
_EXCEL_TEXT = re.compile(r'="([^"]*)"')
_MOST_REREADS = 20


def read(text: Text, reading: Reading) -> Iterator[Row | Unreadable]:
    csv.field_size_limit(2**31 - 1)  # The setting is global, so `_Lines` applies our limit.
    delimiter = reading.settings.delimiter
    if delimiter is None:
        delimiter = _delimiter(text.head, reading.settings)
        if delimiter not in {",", "\t", _ONE_COLUMN}:
            reading.note(f"cells are separated by {delimiter}")
    reading.comma_may_be_decimal = delimiter == ";"
    return named_rows(_split(_Lines(text, reading), delimiter), reading)


def _delimiter(head: str, source: Source) -> str:
    """Guess the delimiter: the one that splits an early line into a usable header.

    The most frequent candidate would often be the comma of the questions' prose.
    """
    if hint := _EXCEL_HINT.match(head):
        return hint[1]
    lines = [line for line in head.split("\n") if line.strip()][: MOST_TITLE_ROWS + 1]
    if source.reads_any_column or not source.header:  # No names are known to look for.
        first = "".join(lines[:1]) if source.header else ""
        return _splitting_evenly(lines) or max(_ONE_COLUMN + _DELIMITERS, key=first.count)
    for line in lines:
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if len(cells) > 1 and is_header(cells, source):
                return delimiter
    if any(is_header([line.strip().strip('"')], source) for line in lines):
        return _ONE_COLUMN
    return _splitting_evenly(lines) or max(_DELIMITERS, key="".join(lines[:1]).count)


def _splitting_evenly(lines: list[str]) -> str | None:
    """The delimiter that gives most lines one number of cells. A comma is tried last."""
    for delimiter in "\t;|,":
        widths = Counter(map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
        for width, rows in widths.most_common(1):
            if width > 1 and 2 * rows > widths.total():
                return delimiter
    return None


def _split(lines: "_Lines", delimiter: str) -> Iterator[Line | Unreadable]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    quote_is_open = False
    while True:
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error:
            yield (salvaged := _salvaged(lines, delimiter))
            quote_is_open |= isinstance(salvaged, Unreadable)
            continue
        if quote_is_open and (row := lines.row).count('"') % 2:
            # This is the tail of a row that was set aside, and would pass for a short question.
            quote_is_open = False
            yield Unreadable(lines.accept(), reasons.BAD_QUOTES, row)
        else:
            yield lines.accept(), [_unguarded(cell) for cell in cells]


def _salvaged(lines: "_Lines", delimiter: str) -> Line | Unreadable:
    """Recover a row that the csv module rejected, or set it aside. Later rows are not lost."""
    if lines.overflowed:
        number, line = lines.accept_first()
        return Unreadable(number, reasons.TOO_LONG, line)
    unpadded = re.sub(rf'" +(?={re.escape(delimiter)}|\n?\Z)', '"', lines.row)
    try:
        [cells] = csv.reader([unpadded], delimiter=delimiter, skipinitialspace=True, strict=True)
    except csv.Error:
        number, line = lines.accept_first()
        cells = line.split(delimiter)
        # Quotes in pairs are taken as part of the text, as in `"Ten" she said`.
        if any(cell.count('"') % 2 for cell in cells):
            return Unreadable(number, reasons.BAD_QUOTES, line)
        return number, cells
    return lines.accept(), cells


def _unguarded(cell: str) -> str:
    """Unwrap `="007"`, which programs write to keep Excel from turning text into a number."""
    guarded = cell.startswith("=") and _EXCEL_TEXT.fullmatch(cell)
    return guarded[1] if guarded else cell


class _Lines:
    """The lines that the csv module reads, with a way to put some back.

    An unclosed quote makes it take the following rows as part of one, and those are read again.
    """

    def __init__(self, text: Text, reading: Reading) -> None:
        self._reading = reading
        self._unread = text.lines()
        self._returned: deque[tuple[int, str]] = deque()
        self._row: list[tuple[int, str]] = []
        self._characters = 0
        self._rereads = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        number, line = self._returned.popleft() if self._returned else next(self._unread)
        self._row.append((number, line))
        self._characters += len(line)
        if self.overflowed:
            raise csv.Error
        return line

    @property
    def overflowed(self) -> bool:
        return self._characters > self._reading.limits.row_characters

    @property
    def row(self) -> str:
        return "".join(line for _, line in self._row)

    def accept(self) -> int:
        """End the current row with the lines read so far, and return its first line's number."""
        number = self._row[0][0]
        self._row, self._characters = [], 0
        return number

    def accept_first(self) -> tuple[int, str]:
        """End the current row after its first line, return that line, and put the others back."""
        (number, line), *others = self._row
        self._returned.extendleft(reversed(others))
        self._rereads += len(others)
        # Going back from every line would take quadratic time.
        if others and self._rereads > _MOST_REREADS * others[-1][0]:
            raise self._reading.refusal(
                "has an unclosed quote, as do many lines before it. Export the file again.", number
            )
        self.accept()
        return number, line
