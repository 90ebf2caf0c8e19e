"""Running expectations with Great Expectations, and turning its results into plain values.

The library takes seconds to import, so it is imported only when a table is checked.
"""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from string import Template
from textwrap import shorten
from typing import Any

import pyarrow as pa

from nightschool.config.expectations import Expectation

EXAMPLES = 5
LONGEST_VALUE = 200

_RESULT_FORMAT = {"result_format": "SUMMARY", "partial_unexpected_count": EXAMPLES}


@dataclass(frozen=True)
class Finding:
    """The result of applying one expectation to a table."""

    rule: Expectation
    sentence: str
    """The description of the rule that Great Expectations generates."""
    passed: bool
    observed: str
    examples: Sequence[Mapping[str, str]] = ()
    """The first few rows that broke the rule."""
    misuse: bool = False
    """Whether the rule could not be applied at all, which `observed` then explains."""
    unexpected: int = 0
    """For a rule on each row, the rows that broke it."""
    rows: int = 0
    missing: int = 0
    """Those of the `rows` that such a rule skipped, because their value is null."""

    @property
    def title(self) -> str:
        return self.rule.description or self.sentence

    @property
    def fatal(self) -> bool:
        return self.misuse or (not self.passed and self.rule.severity == "critical")


def examine(table: pa.Table, rules: Sequence[Expectation]) -> list[Finding]:
    """Apply each rule to the table, in order."""
    import great_expectations as gx
    from great_expectations.core.batch import Batch
    from great_expectations.data_context.types.base import (
        DataContextConfig,
        InMemoryStoreBackendDefaults,
        ProgressBarsConfig,
    )
    from great_expectations.execution_engine import PandasExecutionEngine
    from great_expectations.validator.validator import Validator

    settings = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        analytics_enabled=False,
        progress_bars=ProgressBarsConfig(globally=False),
    )
    context = gx.get_context(mode="ephemeral", project_config=settings)
    # The batch is passed directly, as a data source would pickle it for every rule to hash it.
    validator = Validator(
        PandasExecutionEngine(), data_context=context, batches=[Batch(table.to_pandas())]
    )
    return [_apply(rule, validator, table) for rule in rules]


def _apply(rule: Expectation, validator: Any, table: pa.Table) -> Finding:
    from great_expectations.expectations import registry

    known = registry.list_registered_expectation_implementations()
    if rule.type not in known:
        nearest = difflib.get_close_matches(rule.type, known, n=1)
        hint = f"; the nearest is {nearest[0]}" if nearest else ""
        return _misused(rule, f"Great Expectations has no such type{hint}")
    try:
        expectation = registry.get_expectation_impl(rule.type)(**rule.kwargs)
        (result,) = validator.graph_validate(
            [expectation.configuration], {"result_format": dict(_RESULT_FORMAT)}
        )
    except Exception as error:  # Wrong arguments raise whatever pydantic, pandas or `re` raise.
        return _misused(rule, str(error))
    if cause := next(_causes(result.exception_info), None):
        hint = f" The columns are {', '.join(table.column_names)}." if "column" in cause else ""
        return _misused(rule, cause + hint)

    rows = result.result.get("partial_unexpected_index_list") or []
    examples = [
        {name: _clip(value) for name, value in table.slice(row, 1).to_pylist()[0].items()}
        for row in rows[:EXAMPLES]
    ]
    sentence = _sentence(expectation) or _call(rule)
    figures = result.result
    return Finding(
        rule,
        sentence,
        bool(result.success),
        _observed(figures),
        examples,
        unexpected=figures.get("unexpected_count") or 0,
        rows=figures.get("element_count") or 0,
        missing=figures.get("missing_count") or 0,
    )


def rows_unexpected(unexpected: int, rows: int) -> str:
    return f"{unexpected} of {rows} rows unexpected"


def _misused(rule: Expectation, cause: str) -> Finding:
    return Finding(rule, _call(rule), False, shorten(cause, 2 * LONGEST_VALUE), misuse=True)


def _causes(exceptions: Mapping[str, Any]) -> Iterator[str]:
    """The messages of a result's exceptions, which it lists directly or under each metric."""
    for record in [exceptions] if "raised_exception" in exceptions else exceptions.values():
        if record["raised_exception"]:
            yield record["exception_message"]


def _sentence(expectation: Any) -> str | None:
    expectation.render()
    value = expectation.rendered_content[0].value
    if not value.template:
        return None
    values = {name: param.get("value") for name, param in (value.params or {}).items()}
    return Template(value.template).safe_substitute(values)


def _call(rule: Expectation) -> str:
    return f"{rule.type} {json.dumps(rule.kwargs, ensure_ascii=False, sort_keys=True)}"


def _observed(result: Mapping[str, Any]) -> str:
    if "unexpected_count" in result and "element_count" in result:
        return rows_unexpected(result["unexpected_count"], result["element_count"])
    for kind in ("unexpected", "missing"):
        if values := result.get(f"partial_{kind}_list"):
            return f"{kind}: {_clip(', '.join(map(str, values)))}"
    value = result.get("observed_value")
    return "" if value is None else f"observed {_clip(value)}"


def _clip(value: object) -> str:
    text = "null" if value is None else str(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}…"
