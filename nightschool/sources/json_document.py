"""A JSON file, read a row at a time so that memory stays flat and each row has its line."""

import json
import re
from collections.abc import Iterator

from nightschool.config.data import Source
from nightschool.errors import InputError
from nightschool.sources.columns import could_hold_problems
from nightschool.sources.json_lines import DECODER, json_row
from nightschool.sources.rows import Reading, Row, Unreadable, excerpt
from nightschool.sources.text import Text

_BLANK = re.compile(r"(?:[\s\ufeff\x1a]+|//.*|/\*(?s:.*?)\*/)*")
_USUAL_LISTS = {"data", "rows", "items", "records", "examples", "problems", "questions"}


def read(text: Text, reading: Reading) -> Iterator[Row | Unreadable]:
    cursor = _Cursor(text, reading)
    while start := cursor.peek():
        if start == "[":
            yield from _list(cursor, reading)
        elif start == "{":
            yield from _object(cursor, reading)
        else:
            raise cursor.invalid("a list of problems should start here")
        cursor.skip(",")


def _list(cursor: "_Cursor", reading: Reading) -> Iterator[Row | Unreadable]:
    for _ in cursor.items("]"):
        yield json_row(*cursor.value(), reading.limits)


def _object(cursor: "_Cursor", reading: Reading) -> Iterator[Row | Unreadable]:
    """An object is one problem, or holds lists of them, or holds them by id, or by column."""
    line, source = cursor.line, reading.settings
    rest: dict[str, object] = {}
    written = []
    holds_rows = False
    for _ in cursor.items("}"):
        name = cursor.key()
        if cursor.peek() == "[" and _starts_rows(name, cursor.first_item(), source):
            reading.note(f"rows are read from the list {excerpt(name)}")
            holds_rows = True
            yield from _list(cursor, reading)
            continue
        start, value, spelling = cursor.value()
        if _is_problem(value, source):
            holds_rows = True
            yield json_row(start, value, spelling, reading.limits)
        else:
            rest[name] = value
            written.append(spelling)
    if holds_rows:
        if rest:
            reading.note(f"these keys hold no problem, and are skipped: {excerpt(', '.join(rest))}")
    elif (rows := _transposed(rest)) and could_hold_problems(rest, source):
        reading.note("the file is stored by column, so rows are counted in place of lines")
        for position, cells in enumerate(rows, 1):
            yield json_row(position, cells, json.dumps(cells, default=str), reading.limits)
    elif rest:
        yield json_row(line, rest, " ".join(written), reading.limits)


def _starts_rows(name: str, first: object, source: Source) -> bool:
    return _is_problem(first, source) or (name.lower() in _USUAL_LISTS and isinstance(first, dict))


def _is_problem(value: object, source: Source) -> bool:
    return isinstance(value, dict) and could_hold_problems(value, source)


def _transposed(columns: dict[str, object]) -> list[dict[str, object]]:
    """The rows of `{"question": [...], "answer": [...]}`, or of pandas' default form."""
    lists = {name: cells for name, cells in columns.items() if isinstance(cells, list)}
    if len(lists) == len(columns) > 1 and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]
    indexed = {name: cells for name, cells in columns.items() if isinstance(cells, dict)}
    if len(indexed) == len(columns):
        indices = dict.fromkeys(index for cells in indexed.values() for index in cells)
        return [{name: cells.get(index) for name, cells in indexed.items()} for index in indices]
    return []


class _Cursor:
    """A place in the text, with at least the longest allowed row in memory ahead of it."""

    def __init__(self, text: Text, reading: Reading) -> None:
        self.line = 1
        self._reading = reading
        self._pieces = (piece for _, piece in text.pieces())
        self._buffer = ""
        self._at = 0
        self._has_all = False

    def peek(self) -> str:
        """The next character that is not blank, or "" at the end."""
        while True:
            self._fill()
            blank = _BLANK.match(self._buffer, self._at)
            if not blank or not blank[0]:
                return self._buffer[self._at : self._at + 1]
            self._move_to(blank.end())

    def skip(self, mark: str) -> bool:
        if found := self.peek() == mark:
            self._at += 1
        return found

    def items(self, closing: str) -> Iterator[None]:
        """Stop before each item of the list or object that opens here. A last comma is allowed."""
        self._at += 1
        while not self.skip(closing):
            yield
            if not self.skip(",") and self.peek() != closing:
                raise self.invalid(f"a comma or {closing} is missing")

    def key(self) -> str:
        if self.peek() == '"':
            _, name, _ = self.value()
            if self.skip(":"):
                return str(name)
        raise self.invalid("a name in double quotes and a colon are expected")

    def first_item(self) -> object:
        """Look into the list that opens here, without moving."""
        blank = _BLANK.match(self._buffer, self._at + 1)
        try:
            return DECODER.raw_decode(self._buffer, blank.end() if blank else self._at)[0]
        except (ValueError, ArithmeticError, RecursionError):
            return None

    def value(self) -> tuple[int, object, str]:
        """The next value's line, the value, and how it was written."""
        self.peek()
        line, start = self.line, self._at
        try:
            value, end = DECODER.raw_decode(self._buffer, start)
        except json.JSONDecodeError as error:
            raise self._failure(error) from None
        except ArithmeticError:
            raise self.invalid("a number is out of range") from None
        except RecursionError:
            levels = self._reading.limits.nesting
            raise self._reading.refusal(
                f"is nested more than {levels} levels deep. Flatten it.", line
            ) from None
        self._move_to(end)
        return line, value, self._buffer[start:end]

    def invalid(self, why: str) -> InputError:
        return self._reading.refusal(
            f"is not valid JSON: {why}. Mend it there. In JSON Lines, a bad row would only be "
            "set aside.",
            self.line,
        )

    def _failure(self, error: json.JSONDecodeError) -> InputError:
        limit = self._reading.limits.row_characters
        ran_out = error.pos - self._at > limit or error.msg.startswith("Unterminated")
        if ran_out and not self._has_all:
            return self._reading.refusal(
                f"starts a value of more than {limit:,} characters. Write the file as a list of "
                "problems or as JSON Lines, or raise data.limits.row_characters.",
                self.line,
            )
        self._move_to(error.pos)
        return self.invalid(error.msg.lower().removesuffix(" at").removesuffix(" starting"))

    def _move_to(self, position: int) -> None:
        self.line += self._buffer.count("\n", self._at, position)
        self._at = position

    def _fill(self) -> None:
        # The margin keeps a row of the greatest length clear of the buffer's ragged end.
        wanted = self._reading.limits.row_characters + 16
        ahead = len(self._buffer) - self._at
        if self._has_all or ahead > wanted:
            return
        parts = [self._buffer[self._at :]]
        for piece in self._pieces:
            parts.append(piece)
            ahead += len(piece)
            if ahead > 2 * wanted:
                break
        else:
            self._has_all = True
        self._buffer, self._at = "".join(parts), 0
