"""The `sql` grader: a query is right when it gives the reference's rows on the same database."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Literal

from nightschool.config.graders import Queries
from nightschool.core.errors import InputError
from nightschool.grading.base import changed_since_ingest
from nightschool.grading.extract.boxes import last_boxed
from nightschool.grading.extract.code_blocks import BlockGrader, fenced, last_block
from nightschool.grading.sandbox.worker import LimitError, Worker
from nightschool.grading.sql import database
from nightschool.grading.sql.query_text import SQL, is_query, last_query
from nightschool.types.problem import Problem
from nightschool.types.verdict import UndecidedError

Tables = Literal["full", "empty", "preview"]
"""Whether a query runs on the database, on a copy of it without rows, or only to be looked at."""


@dataclass(frozen=True)
class Examined:
    """A query's structure according to sqlglot, and its result or error from SQLite."""

    parsed: bool = False
    ordered: bool = False
    tables: Sequence[str] = ()
    columns: Sequence[str] = ()
    error: str | None = None
    rows: int = 0
    sequence: str = ""
    """A hash of the result's rows in their order."""
    bag: str = ""
    """A hash of the result's rows that ignores their order."""
    preview: str = ""


class SqlGrader(BlockGrader):
    """Compares the rows of the response's query with those of the reference query.

    The problem's `extra` holds the path of the `database`, and may hold its `hash` and the
    `queries` settings.
    """

    languages = SQL
    needs_database = True

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._workers: dict[tuple[float, int], Worker] = {}
        self._hashes = database.ContentHashes()
        # Cached, since each reference is run for every response to its problem.
        self._cached_run = lru_cache(maxsize=4096)(self._run)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def judge(self, problem: Problem, code: str) -> tuple[float, str]:
        wanted = self._examine(problem, problem.answer)
        if wanted.error:
            raise UndecidedError(f"the reference fails: {wanted.error}")
        given = self._examine(problem, code)
        difference = _difference(wanted, given)
        if difference is None:
            return 1.0, "gives the reference's rows"
        credit = _settings(problem).partial * _closeness(wanted, given)
        if credit and self._ignores_the_data(problem, code, given):
            return 0.0, difference
        return credit, difference

    def preview(self, problem: Problem, query: str) -> str:
        """The first rows that a query gives on the problem's database, or its error."""
        found = self._examine(problem, query, "preview")
        return f"Error: {found.error}" if found.error else found.preview

    def read_prose(self, text: str) -> str | None:
        return last_query(last_boxed(text) or text)

    def reference_fault(self, problem: Problem) -> str | None:
        wanted = self._examine(problem, problem.answer)
        if wanted.error:
            return f"the reference fails: {wanted.error}"
        if not wanted.parsed:
            return "sqlglot cannot read the reference, so it is not known whether order counts"
        return None if wanted.rows else "the reference gives no rows, as most wrong queries do"

    def same_answer(self, problem: Problem, other: str) -> bool:
        pairs = ((problem, other), (replace(problem, answer=other), problem.answer))
        return any(self(each, fenced(query, "sql")).correct for each, query in pairs)

    def as_response(self, problem: Problem, solution: str) -> str:
        if last_block(solution, SQL):
            return solution
        if is_query(solution):
            return fenced(solution, "sql")
        return f"{solution}\n\n{fenced(problem.answer, 'sql')}"

    def _ignores_the_data(self, problem: Problem, query: str, given: Examined) -> bool:
        """Whether the query gives no rows, or only those that it would give on empty tables.

        That covers `LIMIT 0` and `WHERE 1 = 0` in any spelling, under an aggregate or a union too.
        """
        if given.error:
            return False
        return not given.rows or self._examine(problem, query, "empty").bag == given.bag

    def _examine(self, problem: Problem, query: str, tables: Tables = "full") -> Examined:
        address = problem.extra.get("database")
        if not address:
            raise InputError(
                "The sql grader needs a database. Name one in the source's sql.database."
            )
        path = database.on_disk(self.root, address)
        database.require_whole(path, address)
        content = self._hashes(path)
        if problem.extra.get("hash", content) != content:
            raise changed_since_ingest(f"The database {address}")
        return self._cached_run(path, content, query, tables, _settings(problem))

    def _run(
        self, path: Path, content: str, query: str, tables: Tables, settings: Queries
    ) -> Examined:
        """Run the query in a worker. `content` is there to be part of the cache's key."""
        limits = settings.seconds, settings.megabytes
        # Environments ask from many threads. A worker starts only when it is first asked.
        worker = self._workers.setdefault(limits, Worker(_load_execute, "query", *limits))
        try:
            return Examined(**worker.ask(str(path), query, tables))
        except LimitError as error:
            return Examined(error=str(error))


def _load_execute() -> Callable[[str, str, str], object]:
    """Import sqlglot and return `examine`. Only the worker calls this, as the import is slow."""
    from nightschool.grading.sql import execute

    execute.warm_up()
    return execute.examine


def _difference(wanted: Examined, given: Examined) -> str | None:
    if given.error:
        return given.error
    if given.rows != wanted.rows:
        return f"{given.rows:,} row{'s' * (given.rows != 1)} in place of {wanted.rows:,}"
    if given.bag != wanted.bag:
        return "different rows"
    return "a different order" if wanted.ordered and given.sequence != wanted.sequence else None


def _closeness(wanted: Examined, given: Examined) -> float:
    """Partial credit from 0 to 1, in thirds: for running, for its tables and for its columns.

    A query on none of the reference's tables gets 0, or one fixed query would always earn.
    """
    tables, columns = _overlap(wanted.tables, given.tables), _overlap(wanted.columns, given.columns)
    if not given.parsed or not tables:
        return 0.0
    return fmean((given.error is None, tables, columns))


def _overlap(wanted: Sequence[str], given: Sequence[str]) -> float:
    either = {*wanted, *given}
    return len(set(wanted) & set(given)) / len(either) if either else 1.0


def _settings(problem: Problem) -> Queries:
    return Queries.model_validate(problem.extra.get("queries", {}))
