"""What a source's settings add to its problems: for a grader, a teacher or a database."""

from collections import defaultdict
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from nightschool.config.base import is_plugin
from nightschool.config.graders import Queries
from nightschool.config.judge import Judging
from nightschool.config.stages.data import Source
from nightschool.core.errors import InputError
from nightschool.core.plugins import plugin_digest
from nightschool.core.workspace import Workspace
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_json, cell_structure, cell_text
from nightschool.data.formats.rows import BadRow
from nightschool.data.sources.origin import is_clutter
from nightschool.grading.extract.code_blocks import fenced, last_block
from nightschool.grading.graders import grader_class
from nightschool.grading.sql.database import ContentHashes, on_disk, read_schema, require_whole
from nightschool.grading.sql.query_text import SQL, is_query
from nightschool.models.checkpoint import named_checkpoint
from nightschool.types.problem import OWN_WORDS, TEACHER


class Posed(NamedTuple):
    question: str
    answer: str
    solution: str
    extra: dict[str, Any]
    """The problem's `extra`. No key of it comes from a row's cells."""

    def between(self, before: str, after: str) -> "Posed":
        """Add text that the whole source shares, and record the span of the row's own words."""
        before, after = before and f"{before}\n\n", after and f"\n\n{after}"
        start, end = self.extra.get(OWN_WORDS, (0, len(self.question)))
        extra = self.extra | {OWN_WORDS: [len(before) + start, len(before) + end]}
        return self._replace(question=before + self.question + after, extra=extra)


def source_extra(root: Path, source: Source) -> dict[str, object]:
    """The `extra` of all the source's problems. Its hashes let a changed file be noticed."""
    extra: dict[str, object] = {}
    if is_plugin(source.grader):
        extra["hash"] = plugin_digest(root, source.grader)
    if grader_class(source.grader).needs_judge:
        extra["judge"] = source.judge.model_dump(include=set(Judging.model_fields))
        extra |= model_hash(root, source.judge.model)
    if source.teacher:
        settings = source.teacher.model_dump(mode="json")
        extra[TEACHER] = {"settings": settings, **model_hash(root, source.teacher.model)}
    if source.json_schema:
        extra["schema"] = source.json_schema
    if source.ndcg_at:
        extra["k"] = source.ndcg_at
    if box := source.box.model_dump(exclude_defaults=True):
        extra["box"] = box
    return extra


def model_hash(root: Path, model: object) -> dict[str, str]:
    """The hash of a local model. A served one has none."""
    return (
        {"hash": named_checkpoint(Workspace(root), model).content} if isinstance(model, str) else {}
    )


def written_rubric(cell: object, shared: list[str]) -> str:
    """The row's criteria and then the `shared` ones, one on each line."""
    listed = cell_structure(cell)
    own = map(cell_text, listed) if isinstance(listed, list) else cell_text(cell).split("\n")
    lines = (" ".join(criterion.split()) for criterion in (*own, *shared))
    return "\n".join(dict.fromkeys(filter(None, lines)))


def written_answer(cell: object) -> str:
    """The cell as text. A list or an object becomes JSON, for the user's grader to read back."""
    return cell_json(cell) if isinstance(cell, list | dict) else cell_text(cell)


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
