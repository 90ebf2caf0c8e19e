"""Code and SQL problems, from a source's files to the splits and the commands."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import ValidationError

from nightschool.config.expectations import Expectations
from nightschool.config.graders import Sandbox
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.curate import CurateSettings
from nightschool.config.stages.data import DataSettings, Source
from nightschool.core.errors import InputError
from nightschool.core.hashing import file_hash
from nightschool.core.workspace import Workspace
from nightschool.data.formats import reasons
from nightschool.data.ingest.summary import IngestSummary
from nightschool.data.sources.catalogue import catalogue
from nightschool.data.tables import read_problems, read_rows
from nightschool.pins.inputs import fingerprint
from nightschool.rollouts.rejection_sampling import worked_solutions
from nightschool.stages import curate, ingest

NAMES = "SELECT name FROM customers"
SHOP = {"grader": "sql", "sql": {"database": "db/shop.sqlite"}}
PAIRS = '[{"input": "2", "output": "4"}]'


def write(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def command(folder, *arguments, **options):
    program = Path(sys.executable).with_name("nightschool")
    return subprocess.run(
        [program, *arguments], cwd=folder, capture_output=True, text=True, **options
    )


@pytest.fixture
def read(tmp_path):
    """One row's problem, or the reason for which it is set aside."""

    def read(row, **settings):
        write(tmp_path / "a.jsonl", row)
        data = DataSettings.model_validate({"sources": {"path": "a.jsonl", **settings}})
        (outcome,) = IngestSummary(data).read(*catalogue(tmp_path, data.sources))
        return getattr(outcome, "problem", None) or outcome.reason

    return read


@pytest.mark.parametrize(
    ("cells", "answer"),
    [
        ({"answer": r"assert f('####') == '\\boxed{1}'"}, r"assert f('####') == '\\boxed{1}'"),
        ({"test_list": ["assert f(1)", "assert f(2)"]}, "assert f(1)\nassert f(2)"),
        ({"tests": "```python\nassert f(1)\n```"}, "assert f(1)"),
        ({"test_cases": [{"input": 2, "output": "4"}]}, PAIRS),
        ({"input_output": '{"inputs": ["2"], "outputs": ["4"]}'}, PAIRS),
        ({"test": "def check(g): g()", "entry_point": "f"}, "def check(g): g()\n\ncheck(f)"),
        (
            {"test": "def check(g): g()\ncheck(f)", "entry_point": "f"},
            "def check(g): g()\ncheck(f)",
        ),
    ],
)
def test_tests_are_read_as_data_sets_give_them(read, cells, answer):
    assert read({"question": "Write f.", **cells}, grader="code").answer == answer


@pytest.mark.parametrize(
    ("tests", "reason"),
    [
        (" ", reasons.NO_TESTS),
        ([], reasons.NO_TESTS),
        ("It should give 4.", reasons.BAD_TESTS),
        ("assert f('\0')", reasons.DAMAGED_TEXT),
        ([{"input": [1, 2], "output": 3}], reasons.BAD_TESTS),
        ({"inputs": ["1", "2"], "outputs": ["1"]}, reasons.BAD_TESTS),
        ({"fn_name": "f", "inputs": ["1"], "outputs": ["1"]}, reasons.BAD_TESTS),
    ],
)
def test_unusable_tests_are_set_aside(read, tests, reason):
    assert read({"question": "Write f.", "tests": tests}, grader="code") == reason


def test_a_stub_is_shown_as_code_and_joined_to_its_body(read):
    stub = 'def f():\n    """Give 1."""'
    row = {"prompt": f"\n{stub}\n", "canonical_solution": "\n    return 1\n", "test": "assert f()"}
    problem = read(row, grader="code", code={"instruction": "Finish it."})
    assert problem.question == f"```python\n{stub}\n```\n\nFinish it."
    assert problem.solution == f"```python\n{stub}\n    return 1\n```"


def test_only_the_settings_give_limits_and_the_database(read, shop):
    loose = {"unsafe_no_sandbox": True, "seconds": 999}
    row = {
        "question": "Q",
        "extra": {"sandbox": loose},
        "sandbox": loose,
        "queries": loose,
        **loose,
    }
    problem = read(row | {"answer": "f()"}, grader="code", code={"seconds": 2})
    assert problem.extra["sandbox"] == Sandbox(seconds=2).model_dump()
    problem = read(row | {"answer": NAMES, "database": "other.sqlite"}, **SHOP)
    assert (problem.extra["database"], problem.extra["queries"]["seconds"]) == ("db/shop.sqlite", 5)


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Who?", "query": NAMES, "sql": {"parsed": []}},
        {"query": "Who?", "SQL": f"```sql\n{NAMES}\n```"},
        {"instruction": "Who?", "output": NAMES},
        {"prompt": "Who?", "response": f"Like so:\n```sql\n{NAMES}\n```"},
    ],
)
def test_a_query_is_asked_for_under_its_schema(read, shop, row):
    problem = read(row, **SHOP)
    assert problem.answer == NAMES
    assert problem.question.startswith("```sql\nCREATE TABLE customers (")
    assert problem.question.endswith("```\n\nWho?\n\nAnswer with one SQLite query in a code block.")


def test_a_row_chooses_a_database_in_a_folder_by_name_alone(read, shop, tmp_path):
    shutil.copy(shop, tmp_path / "outside.sqlite")
    row, settings = (
        {"question": "Who?", "query": NAMES},
        {"grader": "sql", "sql": {"database": "db"}},
    )
    assert read(row | {"db_id": "shop"}, **settings).extra["database"] == "db/shop.sqlite"
    for name in ("", "outside", "../outside.sqlite", str(tmp_path / "outside.sqlite")):
        assert read(row | {"db_id": name}, **settings) == reasons.NO_DATABASE


@pytest.mark.parametrize(
    ("database", "message"),
    [
        (None, "has no database"),
        ("absent.db", "absent.db does not exist"),
        ("a.jsonl", "not a database"),
        ("empty.db", "has no tables"),
        ("folder", "holds no file"),
    ],
)
def test_a_bad_database_is_refused(read, tmp_path, database, message):
    (tmp_path / "empty.db").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(InputError, match=message):
        read({"question": "Who?" * 100, "query": NAMES}, grader="sql", sql={"database": database})


@pytest.mark.parametrize(
    "settings",
    [{"code": {"seconds": 1}}, {"sql": {"database": "a"}}, {"grader": "code", "unlabelled": True}],
)
def test_settings_that_do_not_suit_the_grader_are_refused(settings):
    with pytest.raises(ValidationError, match=r"no effect|without tests"):
        Source.model_validate({"path": "a", **settings})


def test_ingest_refuses_to_start_without_a_sandbox(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="has no sandbox"):
        ingest.run(Workspace(tmp_path), DataSettings(sources=[Source(path="a", grader="code")]))


def test_mixed_sources_are_curated_and_a_changed_database_changes_its_splits(
    tmp_path, shop, monkeypatch, graders
):
    monkeypatch.chdir(tmp_path)
    program = {"question": "Write f.", "tests": "assert f() == 1", "code": "def f(): return 1"}
    write(tmp_path / "code.jsonl", program, {"question": "Write g.", "tests": "pass"})
    write(
        tmp_path / "sql.jsonl",
        {"question": "Who are the customers?", "query": NAMES},
        {"question": "Who are the customers?", "query": f"{NAMES} WHERE id > 0"},
        {"question": "Who are the clients?", "query": "SELECT name FROM clients"},
    )
    write(tmp_path / "open.jsonl", {"question": "Which city?"}, {"question": "How much in all?"})
    for role in "dev", "test":
        write(tmp_path / f"{role}.jsonl", {"question": f"How long is {role}?", "answer": len(role)})
    unsafe = {"unsafe_no_sandbox": True}
    sources = [
        {"path": "code.jsonl", "role": "train", "grader": "code", "code": unsafe},
        {"path": "sql.jsonl", "role": "train", "columns": {"solution": "query"}, **SHOP},
        {"path": "open.jsonl", "unlabelled": True, **SHOP},
        *({"path": f"{role}.jsonl", "role": role} for role in ("dev", "test")),
    ]
    data, workspace = DataSettings.model_validate({"sources": sources}), Workspace(tmp_path)

    def run():
        ingest.run(workspace, DataSettings.model_validate(data.model_dump(mode="json")))
        curate.run(workspace, CurateSettings(), Expectations(), RuntimeSettings())
        splits = {name: workspace.split(name).read_bytes() for name in ("train", "dev", "test")}
        return splits | fingerprint(tmp_path, data, file_hash)

    before = run()
    train = read_problems(workspace.split("train"))
    assert sorted(problem.source for problem in train) == ["code", "open", "open", "sql"]
    assert all(
        worked_solutions([problem for problem in train if problem.labelled], graders).values()
    )
    assert str(tmp_path) not in repr(train)
    dropped = read_rows(workspace.artifacts("curate") / "dropped.parquet")
    assert sorted((row["source"], row["reason"]) for row in dropped) == [
        ("code", "bad reference"),
        ("sql", "bad reference"),
        ("sql", "duplicate"),
    ]

    with closing(sqlite3.connect(shop)) as connection:
        connection.executescript("INSERT INTO customers VALUES (4, 'Di', 'Rome')")
    after = run()
    assert {name for name in before if before[name] != after[name]} == {"db/shop.sqlite", "train"}


def test_check_and_grade_take_a_database(tmp_path, shop):
    responses = (f"```sql\n{NAMES}{ending}\n```" for ending in ("", " LIMIT 1"))
    write(
        tmp_path / "a.jsonl",
        *({"question": "?", "answer": NAMES, "response": r} for r in responses),
    )
    checked = command(tmp_path, "check", "a.jsonl", "--database", "db/shop.sqlite")
    assert (checked.returncode, checked.stdout.count("CREATE TABLE orders")) == (0, 2)
    graded = command(
        tmp_path, "grade", "a.jsonl", "--grader", "sql", "--database", "db/shop.sqlite"
    )
    right, wrong = map(json.loads, graded.stdout.splitlines())
    assert (right["correct"], wrong["correct"], wrong["score"]) == (True, False, 0.3)


def test_grade_runs_programs_without_a_sandbox_only_when_told_to(tmp_path):
    row = {"answer": json.loads(PAIRS), "response": "```\nprint(4)\n```"}
    write(tmp_path / "a.jsonl", row | {"sandbox": {"unsafe_no_sandbox": True}})
    arguments, bare = ("grade", "a.jsonl", "--grader", "code"), {"PATH": str(tmp_path)}
    refused = command(tmp_path, *arguments, env=bare)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "has no sandbox" in refused.stderr
    allowed = command(tmp_path, *arguments, "--unsafe-no-sandbox", env=bare)
    assert json.loads(allowed.stdout)["correct"]
