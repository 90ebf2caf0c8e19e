"""Trying a source's settings on the user's files, with the reader that ingest uses."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any

from nightschool.config.settings import parse_settings
from nightschool.config.stages.data import DataSettings, Role, Source
from nightschool.core.errors import InputError
from nightschool.data.formats.rows import Reading, Row
from nightschool.data.ingest.read import Kept, read, read_rows
from nightschool.data.ingest.summary import IngestSummary
from nightschool.data.sources.catalogue import catalogue
from nightschool.data.sources.origin import Origin
from nightschool.types.problem import Problem

from .files import Group

FIRST_ROWS = 500
SAMPLE = 2000

_HOW_TO_CURE = (
    "init takes a source's settings as --with KEY=VALUE, such as --with columns.question=NAME, or "
    "--with transform=FILE.py:FUNCTION for rows of another shape."
)


def as_source(path: Path, values: Mapping[str, Any]) -> Source:
    sections = {"data": {"sources": [{**values, "path": str(path)}]}}
    return parse_settings(sections, "--with").data.sources[0]


@dataclass(frozen=True)
class Read:
    """What the whole of the files came to."""

    counts: dict[Role, int]
    """The different problems of each group."""
    samples: dict[Role, list[Problem]]
    """Each group's problems, or as many as `SAMPLE`, chosen by hash."""
    notes: list[str]


@dataclass(frozen=True)
class Reader:
    """Each method takes the settings of a source, without its path."""

    groups: Sequence[Group]
    data: DataSettings
    """The limits on what is read and set aside. Its sources are not used."""

    @property
    def first_file(self) -> Path:
        return next(iter(self.groups[0].files.values()))

    def first_problems(self, source: Mapping[str, Any]) -> list[Problem]:
        """The problems in the first rows, or none unless a third of those rows give one."""
        with suppress(InputError):
            every = chain.from_iterable(starmap(read, self._opened(source)))
            rows = list(islice(every, FIRST_ROWS))
            kept = [row.problem for row in rows if isinstance(row, Kept)]
            return kept if 3 * len(kept) >= len(rows) else []
        return []

    def first_cells(self, source: Mapping[str, Any]) -> list[Mapping[str, object]]:
        with suppress(InputError):
            rows = chain.from_iterable(starmap(read_rows, self._opened(source)))
            return [row.cells for row in islice(rows, FIRST_ROWS) if isinstance(row, Row)]
        return []

    def whole(self, source: Mapping[str, Any]) -> Read:
        """Read every row, and refuse the files if ingest would."""
        origins = {
            group.role: [_origin(file, source) for file in group.files.values()]
            for group in self.groups
        }
        summary = IngestSummary(self.data, [each for group in origins.values() for each in group])
        counts, samples = {}, {}
        try:
            for role, files in origins.items():
                seen: set[str] = set()
                problems = _unseen(summary, files, seen)
                samples[role] = heapq.nsmallest(SAMPLE, problems, key=lambda each: each.id)
                counts[role] = len(seen)
            objection = summary.objection()
        except InputError as error:
            objection = str(error)
        if objection:
            raise InputError(f"{objection}\n{_HOW_TO_CURE}")
        notes = [*summary.notes(most_files=3), *summary.total.explanation(with_rows=False)]
        return Read(counts, samples, notes)

    def _opened(self, source: Mapping[str, Any]) -> Iterator[tuple[Origin, Reading]]:
        for file in self.groups[0].files.values():
            origin = _origin(file, source)
            yield origin, Reading(origin.address, origin.settings, self.data.limits)


def _origin(file: Path, source: Mapping[str, Any]) -> Origin:
    [origin] = catalogue(Path.cwd(), [as_source(file, source)])
    return origin


def _unseen(summary: IngestSummary, files: Sequence[Origin], seen: set[str]) -> Iterator[Problem]:
    for row in (row for origin in files for row in summary.read(origin)):
        if isinstance(row, Kept) and (name := row.problem.id) not in seen:
            seen.add(name)
            yield row.problem
