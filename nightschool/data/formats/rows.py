"""The types that all readers share: rows, bad rows, and the state of reading one file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nightschool.config.stages.data import Limits, Source
from nightschool.core.errors import InputError

LINES_PER_NOTE = 5


class Row(NamedTuple):
    """One row of a source, with its cells by column name."""

    line: int
    """The row's first line in a text file or a sheet. In other formats its position, from 1."""
    cells: Mapping[str, object]
    sheet: str = ""


class Unreadable(NamedTuple):
    """A row that a reader could not split into cells."""

    line: int
    reason: str
    text: str
    sheet: str = ""


class BadRow(Exception):
    """Raised to set one row aside. `reason` is one of `reasons`, by which rows are counted."""

    def __init__(self, reason: str, shown: str = "", *, column: str = "", cure: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.shown = shown
        self.cure = cure
        """Advice for this very row, where it is better than the reason's own."""
        self.column = column


@dataclass
class Note:
    """The rows that one warning is about: how many there are, and the lines of the first few."""

    rows: int = 0
    lines: list[int] = field(default_factory=list)
    last: int | None = None

    def add(self, line: int) -> None:
        if line == self.last:
            return
        self.last = line
        self.rows += 1
        if len(self.lines) < LINES_PER_NOTE:
            self.lines.append(line)


@dataclass
class Reading:
    """The state of reading one file: its settings, its limits, and the warnings so far."""

    address: str
    settings: Source
    limits: Limits
    notes: dict[str, Note] = field(default_factory=dict)
    comma_may_be_decimal: bool = False
    """Whether the file shows a sign of coming from a country that writes 3,5 for 3.5."""
    every_column: bool = False
    """Whether to read the columns that no problem is made from, too."""

    def note(self, message: str, line: int | None = None) -> None:
        note = self.notes.setdefault(message, Note())
        if line is not None:
            note.add(line)

    def refusal(self, message: str, line: int | None = None) -> InputError:
        """An error that refuses the whole file. `message` is a sentence without its subject."""
        return InputError(f"{self.address}{f', line {line},' if line else ''} {message}")
