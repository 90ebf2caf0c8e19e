"""Finding, hashing and opening, read-only, the SQLite files that queries run on."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from nightschool.core.errors import InputError
from nightschool.core.hashing import file_hash

_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_RECURSIVE,
    sqlite3.SQLITE_FUNCTION,
}
_LOADS_CODE = {"load_extension", "fts3_tokenizer"}
_SCHEMA = """
    SELECT sql FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name
"""


def on_disk(root: Path, address: str) -> Path:
    path = Path(address)
    return (path.expanduser() if address.startswith("~/") else root / path).absolute()


def require_whole(path: Path, address: str) -> None:
    """Fail if the file is missing or has changes in its -wal file, which is not hashed or read."""
    if not path.is_file():
        raise InputError(
            f"The database {address} does not exist. Put it there, or correct the path."
        )
    log = Path(f"{path.resolve()}-wal")
    if log.is_file() and log.stat().st_size:
        raise InputError(
            f"The database {address} has changes in its -wal file. Close the programs that write "
            "to it, or name a copy made with `VACUUM INTO`."
        )


class ContentHashes:
    """Hashes each file once, and again only if it has been written to."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, int, int, int], str] = {}

    def __call__(self, path: Path) -> str:
        status = path.stat()
        key = path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if key not in self._known:
            self._known[key] = file_hash(path)
        return self._known[key]


def read_schema(path: Path, address: str) -> str:
    """The CREATE statements of the database's tables and views."""
    require_whole(path, address)
    try:
        with closing(connect(path)) as connection:
            rows = connection.execute(_SCHEMA)
            statements = [f"{row.decode(errors='replace')};" for (row,) in rows]
    except sqlite3.Error as error:
        raise InputError(
            f"The database {address} cannot be read: {error}. Name an SQLite file. "
            "`sqlite3 new.sqlite < dump.sql` makes one of a dump."
        ) from None
    if not statements:
        raise InputError(f"The database {address} has no tables. Fill it, or correct the path.")
    return "\n".join(statements)


def connect(path: Path) -> sqlite3.Connection:
    """Open read-only, leaving no file behind. Text comes as bytes, since it may not be UTF-8."""
    connection = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)
    connection.text_factory = bytes
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    return connection


def connect_without_rows(path: Path) -> sqlite3.Connection:
    """Open a copy, in memory, of the database's tables and views with no rows in them."""
    copy = sqlite3.connect(":memory:")
    copy.text_factory = bytes
    with closing(connect(path)) as original:
        for (statement,) in original.execute(_SCHEMA):
            # A virtual table has already made its own tables, or needs an extension.
            with suppress(sqlite3.Error):
                copy.execute(statement.decode(errors="replace"))
    return copy


def allow_only_reading(connection: sqlite3.Connection) -> None:
    # A large sort then meets the limit on memory, and cannot fill the disk.
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(_authorize)


def _authorize(action: int, table: str | None, name: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_UPDATE and table == "sqlite_master":
        return sqlite3.SQLITE_IGNORE  # SQLite asks this as it sets up json_each and its like.
    loads_code = action == sqlite3.SQLITE_FUNCTION and name in _LOADS_CODE
    return sqlite3.SQLITE_OK if action in _READING and not loads_code else sqlite3.SQLITE_DENY
