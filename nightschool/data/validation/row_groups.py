"""Applying expectations to a Parquet file whose text is too large to hold in memory."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nightschool.config.expectations import Expectation
from nightschool.data.validation.great_expectations import (
    EXAMPLES,
    LONGEST_VALUE,
    Finding,
    examine,
    rows_unexpected,
)

_ON_EACH_ROW = {
    "expect_column_value_lengths_to_be_between",
    "expect_column_value_lengths_to_equal",
    "expect_column_values_to_be_in_set",
    "expect_column_values_to_be_json_parseable",
    "expect_column_values_to_be_null",
    "expect_column_values_to_match_json_schema",
    "expect_column_values_to_match_regex",
    "expect_column_values_to_match_regex_list",
    "expect_column_values_to_not_be_in_set",
    "expect_column_values_to_not_be_null",
    "expect_column_values_to_not_match_regex",
    "expect_column_values_to_not_match_regex_list",
}
"""The rules on text under which a row passes or fails whatever the other rows hold."""


def examine_file(path: Path, rules: Sequence[Expectation]) -> list[Finding]:
    """What `examine` finds in the whole table.

    A rule on each row is applied to one row group at a time. Any other, such as a rule on
    uniqueness or a mean, needs the columns that it names whole. It gets only the start of the rest.
    """
    with pq.ParquetFile(path) as file:
        if file.num_row_groups <= 1:
            return examine(file.read(), rules)
        on_rows = [rule for rule in rules if rule.type in _ON_EACH_ROW]
        on_table = [rule for rule in rules if rule.type not in _ON_EACH_ROW]
        named = json.dumps([rule.kwargs for rule in on_table])
        by_group, shortened = [], []
        for number in range(file.num_row_groups):
            group = file.read_row_group(number, use_threads=False)
            by_group.append(examine(group, on_rows))
            shortened.append(_shortened(group, named))
    of_rows = map(_combined, zip(*by_group, strict=True))
    of_table = iter(examine(pa.concat_tables(shortened), on_table))
    return [next(of_rows if rule.type in _ON_EACH_ROW else of_table) for rule in rules]


def _shortened(table: pa.Table, named: str) -> pa.Table:
    """The table with the text of each column that is not `named` cut to what an example shows."""
    for place, field in enumerate(table.schema):
        if pa.types.is_string(field.type) and field.name not in named:
            starts = pc.utf8_slice_codeunits(table[place], 0, LONGEST_VALUE + 1)
            table = table.set_column(place, field, starts)
    return table


def _combined(parts: Sequence[Finding]) -> Finding:
    """One rule's finding on the whole table, from those on its row groups."""
    if misused := [part for part in parts if part.misuse]:
        return misused[0]
    unexpected, rows, missing = (
        sum(getattr(part, count) for part in parts) for count in ("unexpected", "rows", "missing")
    )
    tested, mostly = rows - missing, cast(float, parts[0].rule.kwargs.get("mostly", 1))
    return replace(
        parts[0],
        passed=not tested or (tested - unexpected) / tested >= float(mostly),
        observed=rows_unexpected(unexpected, rows),
        examples=[example for part in parts for example in part.examples][:EXAMPLES],
        unexpected=unexpected,
        rows=rows,
        missing=missing,
    )
