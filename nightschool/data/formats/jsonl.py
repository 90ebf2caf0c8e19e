"""Reading JSON Lines, and the decoder and row checks that the JSON reader shares."""

import json
from collections.abc import Iterator
from decimal import Decimal

from nightschool.config.stages.data import Limits
from nightschool.data.formats import reasons
from nightschool.data.formats.rows import Reading, Row, Unreadable
from nightschool.data.formats.text import Text


def _object(members: list[tuple[str, object]]) -> dict[str, object]:
    """Build an object, keeping each different value of a repeated key and not only the last.

    The others go under the key plus a space, so the row is set aside if that column is needed.
    """
    cells = dict(members)
    if len(cells) < len(members):
        cells |= {f"{name} ": value for name, value in members if value != cells[name]}
    return cells


DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Decimal, parse_int=Decimal, strict=False
)
"""The decoder of rows. It keeps every digit of a number, and allows a raw tab in a string."""


def read(text: Text, reading: Reading) -> Iterator[Row | Unreadable]:
    for number, line in text.lines():
        if len(line) > reading.limits.row_characters:
            yield Unreadable(number, reasons.TOO_LONG, line)
        elif line.lstrip().startswith(("#", "//", "```")):
            reading.note("a comment or a Markdown fence is skipped", number)
        elif written := line.strip().removesuffix("\x1a"):  # The end-of-file mark of DOS.
            yield _parsed(number, written.removesuffix(","), reading.limits)


def json_row(line: int, value: object, written: str, limits: Limits) -> Row | Unreadable:
    if len(written) > limits.row_characters:
        return Unreadable(line, reasons.TOO_LONG, written)
    brackets = written.count("{") + written.count("[")
    if brackets > limits.nesting and _depth(value) > limits.nesting:
        return Unreadable(line, reasons.TOO_DEEP, written)
    if not isinstance(value, dict):
        return Unreadable(line, reasons.NOT_OBJECT, written)
    return Row(line, value)


def _parsed(line: int, written: str, limits: Limits) -> Row | Unreadable:
    try:
        return json_row(line, DECODER.decode(written), written, limits)
    except RecursionError:
        return Unreadable(line, reasons.TOO_DEEP, written)
    except (ValueError, ArithmeticError):
        return Unreadable(line, reasons.BAD_JSON, written)


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while boxes := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [item for box in boxes for item in (box.values() if isinstance(box, dict) else box)]
    return depth
