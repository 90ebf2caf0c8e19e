"""Auditing each source's grader on a sample of the curated problems."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.data.tables import PROBLEMS, row_problem
from nightschool.grading.audit import Score, audit
from nightschool.grading.graders import Graders
from nightschool.types.problem import DEMONSTRATIONS, LABELLED_BY, Problem

MOST_UNEARNED = 0.1
"""The share of a source's problems on which an attempt may be accepted without a warning."""

COINCIDENCES = 2
"""So many may be accepted however small the source is."""

MOST_LENDERS = 2000
"""How many of a source's problems are read to find its commonest answers."""


def audit_graders(kept: pa.Table, graders: Graders, size: int) -> tuple[dict[str, Any], list[str]]:
    """The manifest's record of the audit, and its warnings.

    `sources` has each attempt's accuracy on `size` problems of each source, graded strictly as for
    a reward. `test` has it on `size` test problems, graded leniently as for a model's accuracy.
    """
    labelled = kept.filter(pc.and_(kept["labelled"], pc.not_equal(kept["grader"], DEMONSTRATIONS)))
    # The rows are in order of id, which is a hash, so the first of them are a random sample.
    test = defaultdict(list)
    for problem in _first(_reported(labelled), "split", "test", size):
        test[problem.source].append(problem)

    sources, warnings = {}, []
    right: defaultdict[str, float] = defaultdict(float)
    for source in sorted(pc.unique(labelled["source"]).to_pylist()):
        others = _first(labelled, "source", source, max(size, MOST_LENDERS))
        # Like a model, an attempt does not know the test problems' answers, if there are others.
        lenders = [each for each in others if each not in test[source]] or others
        try:
            scores = audit(graders, others[:size], others, lenient=False)
            on_test = audit(graders, test[source], lenders, lenient=True) if test[source] else {}
        except InputError as error:
            warnings.append(f"The grader of {source} could not be audited. {error}")
            test.pop(source, None)
            continue
        sources[source] = _record(len(others[:size]), {k: v.accuracy for k, v in scores.items()})
        best = max(scores, key=lambda name: scores[name].accuracy)
        say(f"{source}: the best score without solving is {scores[best].accuracy:.0%}, by {best}")
        warnings += _warnings(source, scores, len(others[:size]))
        for name, score in on_test.items():
            right[name] += score.accuracy * len(test[source])

    record: dict[str, Any] = {"sources": sources}
    if count := sum(map(len, test.values())):
        record["test"] = _record(count, {name: each / count for name, each in right.items()})
    return record, warnings


def _reported(labelled: pa.Table) -> pa.Table:
    """The test rows of the report's main score: a teacher's count only if there are no others."""
    test = labelled.filter(pc.equal(labelled["split"], "test"))
    is_real = [LABELLED_BY not in json.loads(extra) for extra in test["extra"].to_pylist()]
    return test.filter(is_real) if any(is_real) else test


def _record(count: int, accuracies: dict[str, float]) -> dict[str, Any]:
    return {"n": count, "attempts": {name: round(each, 4) for name, each in accuracies.items()}}


def _warnings(source: str, scores: dict[str, Score], count: int) -> Iterator[str]:
    name, worst = max(scores.items(), key=lambda item: item[1].unearned)
    if worst.unearned > max(MOST_UNEARNED * count, COINCIDENCES):
        yield (
            f"The grader of {source} accepts {name} on {worst.unearned} of {count} problems, "
            "so RL may learn that in place of the task. Make the grader or the references stricter."
        )


def _first(table: pa.Table, column: str, value: str, count: int) -> list[Problem]:
    rows = pc.indices_nonzero(pc.equal(table[column].combine_chunks(), value))[:count]
    return [row_problem(row) for row in table.select(PROBLEMS.names).take(rows).to_pylist()]
