"""JSON Lines, and what a JSON row is wherever it is found."""

import json
from collections.abc import Iterator
from decimal import Decimal

from nightschool.config.data import Limits
from nightschool.data.formats import reasons
from nightschool.data.formats.rows import Reading, Row, Unreadable
from nightschool.data.formats.text import Text


def _object(members: list[tuple[str, object]]) -> dict[str, object]:
    """Keep a repeated key as a twin, where JSON would silently keep its last value."""
    cells = dict(members)
    if len(cells) < len(members):
        cells |= {f"{name} ": value for name, value in members if value != cells[name]}
    return cells


DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Decimal, parse_int=Decimal, strict=False
)
"""Numbers keep every digit, and a string may hold a raw tab."""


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
