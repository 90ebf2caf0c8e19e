"""Stepping through JSON text one value at a time, knowing the line of each.

Streaming parsers such as ijson give no line numbers, and reject last commas and Markdown fences.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from nightschool.core.errors import InputError
from nightschool.data.formats.jsonl import DECODER
from nightschool.data.formats.rows import Reading
from nightschool.data.formats.text import Text

# Comments and Markdown fences are skipped like white space.
_BLANK = re.compile(r"(?:[\s\ufeff\x1a]+|//.*|```.*|/\*(?s:.*?)\*/)*")


class Value(NamedTuple):
    line: int
    value: object
    written: str


class Cursor:
    """A position in JSON text, which keeps at least the longest allowed row buffered ahead."""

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
        """Yield before each item of the list or object that starts here, for the caller to read.

        A comma after the last item is allowed.
        """
        self._at += 1
        while not self.skip(closing):
            yield
            if not self.skip(",") and self.peek() != closing:
                raise self.invalid(f"a comma or {closing} is missing")

    def key(self) -> str:
        if self.peek() == '"':
            name = self.value().value
            if self.skip(":"):
                return str(name)
        raise self.invalid("a name in double quotes and a colon are expected")

    def first_item(self) -> object:
        """The first item of the list that starts here, or None if it has none. Does not move."""
        blank = _BLANK.match(self._buffer, self._at + 1)
        try:
            return DECODER.raw_decode(self._buffer, blank.end() if blank else self._at)[0]
        except (ValueError, ArithmeticError, RecursionError):
            return None

    def value(self) -> Value:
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
        return Value(line, value, self._buffer[start:end])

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
        # With the margin, a row of the greatest allowed length ends before the buffer does.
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
