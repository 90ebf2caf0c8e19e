"""Parsing and running a query. Either can take for ever, so only the worker imports this."""

import hashlib
import logging
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import sqlglot
from sqlglot import exp

from nightschool.core.text import excerpt
from nightschool.grading.sql.database import allow_only_reading, connect, connect_without_rows

_PREVIEW_ROWS = 20

_DIGITS = 12
"""The significant digits of a float that are compared, so that the order of a sum does not show."""


def warm_up() -> None:
    """Build the parser now, outside any query's time limit."""
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
    _outline("SELECT 1")


def examine(database: str, query: str, tables: str) -> dict[str, Any]:
    """Parse and run the query, and return the fields of the grader's `Examined`.

    `tables` is "full", or "empty" to run it on a copy of the database without rows. With "preview",
    the result has only the first rows, as text.
    """
    if tables == "preview":
        return _result(connect, Path(database), query, _preview)
    if tables == "empty":
        return _result(connect_without_rows, Path(database), query)
    return _outline(query) | _result(connect, Path(database), query)


def _outline(query: str) -> dict[str, Any]:
    try:
        statements = [tree for tree in sqlglot.parse(query, read="sqlite") if tree]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return {}
    match [tree for tree in statements if not isinstance(tree, exp.Semicolon)]:
        case [exp.Query() as tree]:
            named_here = {each.alias.lower() for each in tree.find_all(exp.CTE)}
            aliases = {each.alias.lower() for each in tree.find_all(exp.Alias) if _renames(each)}
            return {
                "parsed": True,
                "ordered": bool(tree.args.get("order")),
                "tables": sorted({t.name.lower() for t in tree.find_all(exp.Table)} - named_here),
                "columns": sorted({c.name.lower() for c in tree.find_all(exp.Column)} - aliases),
            }
    return {}


def _renames(alias: exp.Alias) -> bool:
    """Whether the alias is a new name. In `SUM(price) AS price` it is also a column's name."""
    return all(each.name.lower() != alias.alias.lower() for each in alias.find_all(exp.Column))


def _result(
    open_database: Callable[[Path], sqlite3.Connection],
    database: Path,
    query: str,
    read: Callable[[sqlite3.Cursor], dict[str, Any]] | None = None,
) -> dict[str, Any]:
    try:
        with closing(open_database(database)) as connection:
            allow_only_reading(connection)
            rows = connection.execute(query)
            return (read or _digest)(rows) if rows.description else {"error": "there is no query"}
    except (sqlite3.Error, ValueError) as error:
        if str(error).startswith(("not authorized", "authorization denied")):
            return {"error": "it does more than read"}
        return {"error": excerpt(str(error), 200)}


def _preview(rows: sqlite3.Cursor) -> dict[str, Any]:
    first = rows.fetchmany(_PREVIEW_ROWS + 1)
    table = [[column[0] for column in rows.description], *first[:_PREVIEW_ROWS]]
    lines = [" | ".join(map(_shown, row)) for row in table]
    note = "(more rows)" if len(first) > _PREVIEW_ROWS else "" if first else "(no rows)"
    return {"preview": "\n".join([*lines, note]).rstrip()}


def _shown(cell: object) -> str:
    """The connection gives text as bytes, since a database may hold text that is not UTF-8."""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return "NULL" if cell is None else excerpt(text)


def _digest(rows: Iterable[tuple[object, ...]]) -> dict[str, Any]:
    """Count the rows and hash them, in order (`sequence`) and unordered (`bag`), keeping none."""
    sequence, bag, count = hashlib.sha256(), 0, 0
    for row in rows:
        hashed = hashlib.sha256(repr([_plain(value) for value in row]).encode()).digest()
        sequence.update(hashed)
        bag += int.from_bytes(hashed)
        count += 1
    return {"rows": count, "sequence": sequence.hexdigest(), "bag": f"{bag:x}"}


def _plain(value: object) -> object:
    if not isinstance(value, float):
        return value
    rounded = value if value.is_integer() else float(f"{value:.{_DIGITS}g}")
    return int(rounded) if rounded.is_integer() else rounded
