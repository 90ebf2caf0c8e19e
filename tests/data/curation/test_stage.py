import os
import random
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from nightschool.config.expectations import Expectations
from nightschool.config.stages.curate import CurateSettings
from nightschool.core.errors import InputError
from nightschool.data.tables import PROBLEMS

SPLITS = ("train", "dev", "gate", "test", "benchmark")
STORY = "{} keeps {} hens on a farm by the river and buys 2 more at the market. How many are there?"


@pytest.fixture
def messy(row):
    """Rows of every role, among them copies, rewordings, wrong answers and bad references."""

    def make(seed, count=150):
        rng = random.Random(seed)
        rows = []
        for line in range(count):
            hens = rng.randrange(40)
            question = STORY.format(rng.choice(("Ann", "ANN", "Bo", "Cy")), hens)
            answer = rng.choices((hens + 2, f"{hens + 2}.0", hens, "{"), (20, 3, 2, 1))[0]
            role = rng.choices(("split", *SPLITS), (6, 6, 1, 1, 1, 1))[0]
            solution = rng.choice((None, "Add them."))
            cap = {"split": 12, "train": 8}.get(role)
            rows.append(row(question, answer, role, cap=cap, line=line, solution=solution))
        return rows

    return make


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_rows_read_are_kept_or_dropped(curate, messy):
    rows = messy(0, 300)
    result = curate(rows)
    counts, reasons = result.manifest["counts"], result.manifest["dropped"]
    assert counts == {
        "read": len(rows) + 3,
        **{name: len(result.rows(name)) for name in (*SPLITS, "dropped")},
    }
    assert counts["read"] == sum(counts[name] for name in (*SPLITS, "dropped"))
    assert sum(reasons.values()) == counts["dropped"]
    assert len({(row["file"], row["line"]) for row in result.dropped}) == counts["dropped"]
    assert len(reasons) >= 5


def test_splits_are_sorted_problem_tables(curate, row, sums):
    full = row("Which?", "A", solution="So.", tags=("t",), grader="exact", extra={"k": 1})
    result = curate([*sums(100), full])
    for split in SPLITS:
        assert pq.read_schema(result.folder / f"{split}.parquet") == PROBLEMS
        ids = [row["id"] for row in result.rows(split)]
        assert ids == sorted(ids)
    assert {name: full[name] for name in PROBLEMS.names} in result.rows("train")
    assert result.rows("benchmark") == []


def test_hashed_splits_have_about_their_shares(curate, sums):
    counts = curate(sums(4000), splits={"dev": 0.2, "gate": 0, "test": 0.1}).manifest["counts"]
    assert counts["dev"] == pytest.approx(800, abs=80)
    assert counts["test"] == pytest.approx(400, abs=60)
    assert counts["gate"] == 0


def test_other_shares_do_not_move_the_test_split(curate, sums):
    changed = curate(sums(300), splits={"dev": 0.3, "gate": 0})
    assert changed.bytes("test") == curate(sums(300)).bytes("test")


@pytest.mark.parametrize("seed", range(3))
def test_row_order_changes_no_byte(curate, messy, seed):
    rows = messy(seed)
    shuffled = random.Random(seed).sample(rows, len(rows))
    assert files(curate(shuffled).folder) == files(curate(rows).folder)


def test_another_process_writes_the_same_bytes(curate, messy, tmp_path):
    result = curate(messy(0), audit=100)
    before = files(result.folder)
    moved = result.folder.parents[1].rename(tmp_path / "elsewhere")
    script = (
        "import pathlib; from nightschool.stages.curate import *;"
        "run(Workspace(pathlib.Path.cwd()), CurateSettings(), Expectations(), RuntimeSettings())"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=moved, env=environment, check=True)
    assert files(moved / "artifacts" / "curate") == before


@pytest.mark.parametrize("split", SPLITS)
def test_new_problems_change_only_their_own_split(curate, messy, sums, split):
    before, after = curate(messy(1)), curate(messy(1) + sums(20, split, source="new"))
    assert [name for name in SPLITS if before.bytes(name) != after.bytes(name)] == [split]


@pytest.mark.parametrize("seed", range(3))
def test_training_rows_never_change_a_held_out_split(curate, messy, seed):
    intruders = [{**row, "role": "train", "source": "new"} for row in messy(seed + 100)]
    before, after = curate(messy(seed)), curate(messy(seed) + intruders)
    for split in ("dev", "gate", "test", "benchmark"):
        assert after.bytes(split) == before.bytes(split)


def test_a_split_of_many_batches_is_stable_too(curate, sums):
    rows = sums(9000, "train")
    assert curate(sums(50, "test", 9000) + rows).bytes("train") == curate(rows).bytes("train")


def test_a_cap_is_divided_among_the_splits(curate, sums):
    result = curate(sums(500, cap=100), filler=False)
    assert [len(result.rows(split)) for split in SPLITS] == [80, 5, 5, 10, 0]
    assert result.manifest["dropped"] == {"over the cap": 400}


def test_a_capped_source_that_grows_evicts_only_from_the_same_split(curate, sums):
    more = curate(sums(300, start=500)).questions("test")
    new_tests = [row for row in sums(300, start=500, cap=100) if row["question"] in more]
    before, after = curate(sums(500, cap=100)), curate(sums(500, cap=100) + new_tests)
    assert [name for name in SPLITS if before.bytes(name) != after.bytes(name)] == ["test"]


def test_a_larger_cap_keeps_what_a_smaller_one_did(curate, sums):
    other = sums(30, "train", 100, source="other")
    small, large = (curate(sums(100, "train", cap=cap) + other) for cap in (10, 20))
    assert small.questions("train") < large.questions("train")
    assert len(small.questions("train")) == 10 + 30


def test_a_reference_that_its_grader_rejects_is_set_aside(curate, row, capsys):
    result = curate([row("What is it?", "{4", line=7)])
    (dropped,) = result.dropped
    assert (dropped["reason"], dropped["line"], dropped["matched_id"]) == ("bad reference", 7, None)
    assert "data/raw/train.jsonl, line 7" in capsys.readouterr().err


def test_a_split_without_a_source_is_refused(curate, sums):
    with pytest.raises(InputError, match=r"^The dev split is empty: no source .*`role: dev`"):
        curate(sums(5, "train") + sums(5, "test", 5), filler=False)


def test_a_split_without_a_share_is_refused(curate, sums):
    with pytest.raises(InputError, match=r"test split is empty.*raise curate.splits.test from 0,"):
        curate(sums(100), filler=False, splits={"test": 0})


def test_a_split_that_curation_emptied_is_refused_with_evidence(curate, sums, tmp_path):
    rows = sums(5, "train") + sums(5, "test") + sums(1, "dev", 5)
    with pytest.raises(InputError, match=r"train split is empty.*\(contamination: 5\)"):
        curate(rows, filler=False)
    assert len(pq.read_table(tmp_path / "0/logs/curate/dropped.parquet")) == 5
    assert not (tmp_path / "0/artifacts/curate").exists()


def test_no_rows_at_all_are_refused(curate):
    with pytest.raises(InputError, match="train split is empty"):
        curate([], filler=False)


def test_a_users_rule_can_single_out_a_split_and_stop_the_stage(curate, row):
    gate = {
        "type": "comparison",
        "column": {"name": "split"},
        "operator": "==",
        "parameter": "gate",
    }
    kwargs = {"column": "solution", "row_condition": gate}
    rule = {"type": "expect_column_values_to_not_be_null", "kwargs": kwargs}
    with pytest.raises(InputError, match=r"1 of 1 rows.*\n.*gate.jsonl, line 9.*Unsolved"):
        curate(
            [row("Unsolved?", 1, "gate", line=9)],
            expectations=Expectations.model_validate({"problems": [rule]}),
        )


@pytest.mark.parametrize(
    "settings",
    [{"splits": {"dev": 0.5, "test": 0.5}}, {"splits": {"gate": -0.1}}, {"similarity": 0.2}],
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ValidationError):
        CurateSettings.model_validate(settings)


def test_settings_survive_a_pin():
    settings = CurateSettings.model_validate({"splits": {"gate": 0}, "similarity": 1})
    assert CurateSettings.model_validate(settings.model_dump(mode="json")) == settings
