"""Finding the queries in a file, and the SQLite databases beside it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nightschool.data.ingest.by_grader import ENDINGS
from nightschool.grading.sql.query_text import is_query

from .tasks import share


def query_column(rows: Sequence[Mapping[str, object]]) -> str | None:
    """The first column whose cells are nearly all SQL queries."""

    def holds_query(cell: object) -> bool:
        return isinstance(cell, str) and is_query(cell) and "from" in cell.lower()

    names = rows[0] if rows else ()
    return next((n for n in names if share(holds_query(row.get(n)) for row in rows) >= 0.9), None)


def database_in(folder: Path) -> Path | None:
    """The folder's one SQLite file, or its one folder of them, named as in Spider or BIRD."""
    found = [
        path
        for path in folder.iterdir()
        if _is_database(path)
        or (path.is_dir() and path.name.lower().endswith(("db", "database", "databases")))
    ]
    return found[0] if len(found) == 1 else None


def database_copies(database: Path) -> tuple[str, dict[str, Path]]:
    """The path that a database, or a folder of them, gets in the workspace, and the files."""
    if not database.is_dir():
        return f"data/{database.name}", {f"data/{database.name}": database}
    files = filter(_is_database, database.rglob("*"))
    return "data/databases", {f"data/databases/{f.relative_to(database)}": f for f in files}


def _is_database(path: Path) -> bool:
    return path.suffix.lower() in ENDINGS and path.is_file()
