from collections import Counter

import pytest

from nightschool.config.stages.curate import Splits
from nightschool.data.tables import INGESTED, problem_row, read_problems, write_rows
from nightschool.flows.rehearsal import rows
from nightschool.types.problem import TEACHER, Problem

LONGEST = Problem("Why? " * 100, "1", source="a")


def ingested(problems, role="train", cap=None):
    return [problem_row(p) | {"role": role, "cap": cap, "file": "", "line": 1} for p in problems]


def numbered(count, source, **fields):
    return [Problem(f"{source} {n}?", "1", source=source, **fields) for n in range(count)]


def test_the_rows_that_are_kept_stand_for_all_that_the_caps_allow(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "CURATED_ROWS", 20)
    table = [
        *ingested([*numbered(199, "a"), LONGEST]),
        *ingested(numbered(100, "b"), "test", cap=50),
        *ingested(numbered(70, "c", extra={TEACHER: {}}), "unlabelled"),
        *ingested(numbered(30, "d", extra={TEACHER: {}}), "unlabelled dev"),
    ]
    write_rows(file := tmp_path / "problems.parquet", table, INGESTED)
    thinning = rows.thin_out(file, Splits(), samples_per_label=5)

    kept = read_problems(file)
    counts = Counter(problem.source for problem in kept)
    assert LONGEST in kept
    assert counts["a"] <= 21
    assert counts["c"] <= rows.LABELLED_ROWS + 1
    assert counts["a"] * thinning.scale["train", False] == pytest.approx(200)
    assert counts["b"] * thinning.scale["test", False] == pytest.approx(50)
    assert counts["c"] * thinning.scale["train", True] == pytest.approx(70)
    assert counts["d"] * thinning.scale["dev", True] == pytest.approx(30)
    assert thinning.labels == 500


def test_a_few_problems_hold_the_longest_and_each_grader_whatever_their_order():
    rare = Problem("Which?", "A", source="a", grader="choice")
    problems = [*numbered(100, "a"), rare, LONGEST]
    chosen = rows.few(problems, 6)
    assert len(chosen) == 6
    assert {LONGEST, rare} <= {*chosen}
    assert rows.few(problems[::-1], 6) == chosen
    assert rows.few([], 6) == []
