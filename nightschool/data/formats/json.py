"""Reading a JSON file a row at a time, so that memory stays flat and each row has its line."""

import json
from collections.abc import Iterator

from nightschool.config.stages.data import Source
from nightschool.core.text import excerpt
from nightschool.data.formats.json_cursor import Cursor, Value
from nightschool.data.formats.jsonl import json_row
from nightschool.data.formats.layout import could_hold_problems
from nightschool.data.formats.rows import Reading, Row, Unreadable
from nightschool.data.formats.text import Text

_USUAL_LISTS = {"data", "rows", "items", "records", "examples", "problems", "questions"}


def read(text: Text, reading: Reading) -> Iterator[Row | Unreadable]:
    cursor = Cursor(text, reading)
    while start := cursor.peek():
        if start == "[":
            yield from _list(cursor, reading)
        elif start == "{":
            yield from _object(cursor, reading)
        else:
            raise cursor.invalid("a list of problems should start here")
        cursor.skip(",")


def _list(cursor: Cursor, reading: Reading) -> Iterator[Row | Unreadable]:
    for _ in cursor.items("]"):
        yield json_row(*cursor.value(), reading.limits)


def _object(cursor: Cursor, reading: Reading) -> Iterator[Row | Unreadable]:
    """Read the rows of an object's lists of problems or, if it has none, of the object itself."""
    line = cursor.line
    members: list[tuple[str, Value]] = []
    has_lists = False
    for _ in cursor.items("}"):
        name = cursor.key()
        if cursor.peek() == "[" and _starts_rows(name, cursor.first_item(), reading.settings):
            reading.note(f"rows are read from the list {excerpt(name)}")
            has_lists = True
            yield from _list(cursor, reading)
        else:
            members.append((name, cursor.value()))
    if members and has_lists:
        reading.note(f"keys not used: {excerpt(', '.join(name for name, _ in members))}")
    elif members:
        yield from _members(line, members, reading)


def _members(
    line: int, members: list[tuple[str, Value]], reading: Reading
) -> Iterator[Row | Unreadable]:
    """Read an object that holds problems by id, holds them by column, or is one problem."""
    source, limits = reading.settings, reading.limits
    cells = {name: member.value for name, member in members}
    is_problem = _is_problem(cells, source)
    if source.reads_any_column and not is_problem:  # Then only the shape can tell.
        is_problem = not all(map(_is_named_record, cells.values()))
    if not is_problem and any(_is_row(value, source) for value in cells.values()):
        yield from (json_row(*member, limits) for _, member in members)
    elif is_problem and (rows := _transposed(cells)):
        reading.note("the file is stored by column, so rows are counted in place of lines")
        for position, row in enumerate(rows, 1):
            yield json_row(position, row, json.dumps(row, default=str), limits)
    else:
        yield json_row(line, cells, " ".join(member.written for _, member in members), limits)


def _starts_rows(name: str, first: object, source: Source) -> bool:
    return _is_row(first, source) or (name.lower() in _USUAL_LISTS and isinstance(first, dict))


def _is_row(value: object, source: Source) -> bool:
    return isinstance(value, dict) if source.reads_any_column else _is_problem(value, source)


def _is_named_record(value: object) -> bool:
    """Whether a value is an object, other than a column that pandas has keyed by row number."""
    return isinstance(value, dict) and not all(map(str.isdecimal, value))


def _is_problem(value: object, source: Source) -> bool:
    return isinstance(value, dict) and could_hold_problems(value, source)


def _transposed(columns: dict[str, object]) -> list[dict[str, object]]:
    """The rows of `{"question": [...], "answer": [...]}`, or of pandas' default form."""
    lists = {name: cells for name, cells in columns.items() if isinstance(cells, list)}
    # A lone list of objects is one chat.
    is_table = len(lists) > 1 or all(isinstance(c, str) for cells in lists.values() for c in cells)
    if is_table and len(lists) == len(columns) and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]
    indexed = {name: cells for name, cells in columns.items() if isinstance(cells, dict)}
    if len(indexed) == len(columns):
        indices = dict.fromkeys(index for cells in indexed.values() for index in cells)
        return [{name: cells.get(index) for name, cells in indexed.items()} for index in indices]
    return []
