"""Reading a row as its source's grader needs it: for code, SQL, a judge or a plug-in."""

import ast
import json
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from nightschool.config.base import is_plugin
from nightschool.config.data import Source
from nightschool.config.graders import CodeSettings, Queries, Sandbox
from nightschool.config.judge import Judging
from nightschool.core.errors import InputError
from nightschool.core.plugins import plugin_digest
from nightschool.core.workspace import Workspace
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_structure, cell_text
from nightschool.data.formats.rows import BadRow
from nightschool.data.sources.origin import is_clutter
from nightschool.grading.code.test_cases import PYTHON, parse_python, written_tests
from nightschool.grading.extract.code_blocks import fenced, last_block
from nightschool.grading.graders import grader_class
from nightschool.grading.sql.database import ContentHashes, on_disk, read_schema, require_whole
from nightschool.grading.sql.query_text import SQL, is_query
from nightschool.models.checkpoint import named_checkpoint
from nightschool.types.problem import OWN_WORDS


class Posed(NamedTuple):
    question: str
    answer: str
    solution: str
    extra: dict[str, Any]
    """The problem's `extra`, built from the source's settings and never from a row's cells."""

    def between(self, before: str, after: str) -> "Posed":
        """Add text that the whole source shares, and record the span of the row's own words."""
        before, after = before and f"{before}\n\n", after and f"\n\n{after}"
        own_words = [len(before), len(before) + len(self.question)]
        extra = self.extra | {OWN_WORDS: own_words}
        return self._replace(question=before + self.question + after, extra=extra)


def grader_extra(root: Path, source: Source) -> dict[str, object] | None:
    """The `extra` for a plug-in or a judge. Its hash makes stages stale when the grader changes."""
    if is_plugin(source.grader):
        return {"hash": plugin_digest(root, source.grader)}
    if not grader_class(source.grader).needs_judge:
        return None
    extra: dict[str, object] = {"judge": source.judge.model_dump(include=set(Judging.model_fields))}
    if isinstance(source.judge.model, str):
        extra["hash"] = named_checkpoint(Workspace(root), source.judge.model).content
    return extra


def written_rubric(cell: object, shared: list[str]) -> str:
    """The row's criteria and then the `shared` ones, one on each line."""
    listed = cell_structure(cell)
    own = map(cell_text, listed) if isinstance(listed, list) else cell_text(cell).split("\n")
    lines = (" ".join(criterion.split()) for criterion in (*own, *shared))
    return "\n".join(dict.fromkeys(filter(None, lines)))


def written_answer(cell: object) -> str:
    """The cell as text. A list or an object becomes JSON, for the user's grader to read back."""
    if not isinstance(cell, list | dict):
        return cell_text(cell)
    return cell_text(json.dumps(cell, ensure_ascii=False, default=_plain))


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return json.loads(str(value))
    return cell_text(value)


def pose_program(
    settings: CodeSettings, question: str, tests: object, solution: str, entry_point: str
) -> Posed:
    """`solution` keeps its first line's indent, since it may be only the body of a function."""
    answer = _answer(tests, entry_point)
    extra: dict[str, object] = {"sandbox": settings.model_dump(include=set(Sandbox.model_fields))}
    if _is_stub(question):
        if solution.startswith((" ", "\t")):
            solution = f"{question}\n{solution}"
        extra["stub"], question = question, fenced(question, "python")
    solution = solution.strip()
    if not last_block(solution, PYTHON) and _statements(solution):
        solution = fenced(solution, "python")
    return Posed(question, answer, solution, extra).between("", settings.instruction)


def _answer(tests: object, entry_point: str) -> str:
    if isinstance(tests, str | bytes):
        tests = cell_text(tests)
    if not tests:
        raise BadRow(reasons.NO_TESTS)
    try:
        answer = cell_text(written_tests(tests))
    except ValueError as error:
        raise BadRow(reasons.BAD_TESTS, f"they are {error}") from None
    return f"{answer}\n\ncheck({entry_point})" if entry_point and _awaits_call(answer) else answer


def _awaits_call(tests: str) -> bool:
    """Whether they define `check(candidate)` and never call it, as HumanEval's do."""
    nodes = [node for statement in _statements(tests) for node in ast.walk(statement)]
    defined = any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in nodes)
    return defined and not any(isinstance(node, ast.Name) and node.id == "check" for node in nodes)


def _is_stub(question: str) -> bool:
    """Whether the question is itself Python, and ends in a function or a class to finish."""
    statements = _statements(question)
    return bool(statements) and isinstance(statements[-1], ast.FunctionDef | ast.ClassDef)


def _statements(text: str) -> list[ast.stmt]:
    with suppress(ValueError):
        return parse_python(text).body
    return []


ENDINGS = (".sqlite", ".sqlite3", ".db")


def find_databases(root: Path, source: Source) -> dict[str, Path]:
    """Each file that the source's problems can run on, by its address."""
    if source.sql.database is None:
        raise InputError(
            f"{source.path} is graded by sql, and has no database. Name an SQLite file in the "
            "source's sql.database, or give `check` one with --database."
        )
    spelled = PurePosixPath(source.sql.database)
    place = on_disk(root, str(spelled))
    found = {str(spelled): place}
    if place.is_dir():
        files = (path for path in sorted(place.rglob("*")) if path.suffix.lower() in ENDINGS)
        found = {str(spelled / f.relative_to(place)): f for f in files if not is_clutter(f.name)}
    if not found:
        raise InputError(
            f"{spelled} holds no file that ends in {' or '.join(ENDINGS)}. "
            "Put the databases there, or correct sql.database."
        )
    for address, path in found.items():
        require_whole(path, address)
    return found


class Databases:
    """A row can choose among the source's databases by name, and can never give a path."""

    def __init__(self, root: Path, source: Source) -> None:
        self._settings = source.sql
        self._paths = find_databases(root, source)
        self._is_folder = on_disk(root, source.sql.database or "").is_dir()
        self._schema = cache(lambda address: read_schema(self._paths[address], address))
        self._hashes = ContentHashes()
        self._by_name = defaultdict(list)
        for address, path in self._paths.items():
            for name in (path.stem, path.name):
                self._by_name[name].append(address)

    def pose_query(self, question: str, query: str, solution: str, name: str) -> Posed:
        address, settings = self._address(name), self._settings
        schema = fenced(self._schema(address), "sql")
        extra = {
            "database": address,
            "hash": self._hashes(self._paths[address]),
            "queries": settings.model_dump(include=set(Queries.model_fields)),
        }
        if block := last_block(query or solution, SQL):
            query = block.code
        elif not query and is_query(solution):
            query = solution
        posed = Posed(question, query, solution, extra)
        return posed.between(schema if settings.show_schema else "", settings.instruction)

    def _address(self, name: str) -> str:
        if not self._is_folder:
            return next(iter(self._paths))
        match self._by_name.get(name):
            case [address]:
                return address
        raise BadRow(reasons.NO_DATABASE, name)
