"""Searching a table's rows, a page at a time, and counting its failures by their reason."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nightschool.core.errors import InputError
from nightschool.core.text import excerpt
from nightschool.data.tables import count_rows, stream_rows
from nightschool.evaluation.failures import (
    CUT_OFF,
    GRADER_FAILED,
    REFUSED,
    TOO_LONG,
    group_failures,
)

from .results import Failure
from .row_filter import COLUMNS, RowFilter, contains
from .tables import Table, reading_outputs

Row = dict[str, Any]

_GROUPS = {"cut-off": [CUT_OFF], "too-long": [TOO_LONG], "undecided": [GRADER_FAILED, REFUSED]}
_GROUPED_BY = (
    *("correct", "reason", "truncated", "grader_failed", "prompt_too_long"),
    *("grader", "answer", "extracted"),
)
_MOST_NAMES = 12


@dataclass(frozen=True)
class Matches:
    table: Table
    total: int
    """The number of rows that were searched, which are those of the split if one was named."""
    places: Sequence[int]
    """The numbers of the rows that match, in order."""
    reasons: Mapping[int, str]
    """The group of each wrong answer among them."""

    @property
    def failures(self) -> list[Failure]:
        counts = Counter(self.reasons.values())
        ranked = sorted(counts, key=lambda reason: (-counts[reason], reason))
        return [Failure(reason=reason, count=counts[reason]) for reason in ranked]

    def rows(self) -> Iterator[tuple[Row, str | None]]:
        """Each row that matches, with its group if it is a wrong answer."""
        with reading_outputs(self.table.stage):
            rows, passed = stream_rows(self.table.path), 0
            for place in self.places:
                yield next(islice(rows, place - passed, None)), self.reasons.get(place)
                passed = place + 1

    def as_arrow(self) -> pa.Table:
        with reading_outputs(self.table.stage):
            return pq.read_table(self.table.path).take(pa.array(self.places, pa.int64()))


def search(table: Table, wanted: RowFilter) -> Matches:
    with reading_outputs(table.stage):
        if not wanted.given and table.name != "answers":
            return Matches(table, total := count_rows(table.path), range(total), {})
        # The whole split is grouped, so that a group's name does not depend on the other options.
        groups = _groups(table, wanted.split) if table.name == "answers" else {}
        is_group = wanted.reason in groups.values()
        read = ["correct", *(column for option in wanted.given for column in COLUMNS[option])]
        total, places = 0, []
        for place, row in _rows_of_split(table, wanted.split, read):
            total += 1
            group = groups.get(place)
            if (
                wanted.keeps(row)
                and _has_verdict(row, group, wanted.verdict)
                and (group == wanted.reason if is_group else _has_reason(row, group, wanted.reason))
            ):
                places.append(place)
    return Matches(table, total, places, {at: groups[at] for at in places if at in groups})


def _groups(table: Table, split: str | None) -> dict[int, str]:
    """The group of each wrong answer, by the number of its row."""
    places = []

    def answers() -> Iterator[Row]:
        for place, row in _rows_of_split(table, split, _GROUPED_BY):
            places.append(place)
            yield row

    return {places[at]: group.reason for group in group_failures(answers()) for at in group.places}


def _rows_of_split(
    table: Table, split: str | None, columns: Iterable[str]
) -> Iterator[tuple[int, Row]]:
    read = sorted({"split", *columns}.intersection(pq.read_schema(table.path).names))
    for place, row in enumerate(stream_rows(table.path, read or None)):
        if split is None or row.get("split", table.name) == split:
            yield place, row


def _has_verdict(row: Row, group: str | None, verdict: str | None) -> bool:
    if verdict in ("right", "wrong"):
        return row["correct"] is (verdict == "right")
    return verdict is None or group in _GROUPS[verdict]


def _has_reason(row: Row, group: str | None, part: str | None) -> bool:
    if part is None:
        return True
    # A right answer has a reason too, and "equal" should not find it along with "not equal".
    return not row.get("correct") and (contains(group, part) or contains(row["reason"], part))


def searchable(name: str, tables: Sequence[Table], wanted: RowFilter) -> list[Table]:
    """The tables of `name` that have the filter's columns. Its tag and source must be in one."""
    lacking = {table: _lacking(table, wanted) for table in tables}
    usable = [table for table in tables if not lacking[table]]
    if wanted.given and not usable:
        options = " and ".join(f"--{each}" for each in min(lacking.values(), key=len, default=()))
        if not options:
            raise InputError(f"{name} has no table to search. Leave out the filters.")
        raise InputError(f"The rows of {name} have no column for {options}. Leave that out.")
    for option in ("tag", "source"):
        if (value := wanted.given.get(option)) is not None:
            known = {each for table in usable for each in _values(table, option, wanted.split)}
            if value not in known:
                where = f"the {wanted.split} split of {name}" if wanted.split else name
                cure = _choices(option, value, sorted(known))
                raise InputError(f"There is no {option} {excerpt(value)} in {where}. {cure}")
    return usable


def _lacking(table: Table, wanted: RowFilter) -> list[str]:
    """The options for which the table has no column. Curate's tables are named for their split."""
    with reading_outputs(table.stage):
        columns = set(pq.read_schema(table.path).names)
    if table.name == wanted.split:
        columns.add("split")
    return [option for option in wanted.given if columns.isdisjoint(COLUMNS[option])]


def _values(table: Table, option: str, split: str | None) -> Iterator[str]:
    (column,) = COLUMNS[option]
    with reading_outputs(table.stage):
        for _, row in _rows_of_split(table, split, [column]):
            yield from filter(None, row[column] if isinstance(row[column], list) else [row[column]])


def _choices(option: str, value: str, known: Sequence[str]) -> str:
    if not known:
        return f"No row there has a {option}."
    if nearest := difflib.get_close_matches(value, known, n=1):
        return f"Did you mean {excerpt(nearest[0])}?"
    more = f" and {len(known) - _MOST_NAMES:,} more" if len(known) > _MOST_NAMES else ""
    return f"Choose from {', '.join(map(excerpt, known[:_MOST_NAMES]))}{more}."
