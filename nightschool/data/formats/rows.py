"""What every reader is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nightschool.config.data import Limits, Source
from nightschool.core.errors import InputError

LINES_PER_NOTE = 5


class Row(NamedTuple):
    line: int
    """Where the row starts in a text file or a sheet. Elsewhere its position, counted from 1."""
    cells: Mapping[str, object]
    sheet: str = ""


class Unreadable(NamedTuple):
    """A row that a reader could not split into cells."""

    line: int
    reason: str
    text: str
    sheet: str = ""


class BadRow(Exception):
    """Sets one row aside. The reason is one of `reasons`, so that rows can be counted by it."""

    def __init__(self, reason: str, shown: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.shown = shown


@dataclass
class Note:
    """A guess or a warning, how many rows it is about, and the first of them."""

    rows: int = 0
    lines: list[int] = field(default_factory=list)

    def add(self, line: int) -> None:
        self.rows += 1
        if len(self.lines) < LINES_PER_NOTE:
            self.lines.append(line)


@dataclass
class Reading:
    """One pass over one file."""

    address: str
    settings: Source
    limits: Limits
    notes: dict[str, Note] = field(default_factory=dict)
    comma_may_be_decimal: bool = False
    """Set on a sign that the file comes from a country that writes 3,5."""

    def note(self, message: str, line: int | None = None) -> None:
        note = self.notes.setdefault(message, Note())
        if line is not None:
            note.add(line)

    def refusal(self, message: str, line: int | None = None) -> InputError:
        """An error about the whole file. The message carries on from the file's name."""
        return InputError(f"{self.address}{f', line {line},' if line else ''} {message}")
