"""The filters of `show` and of `Workspace.answers`, on tables whose rows are known."""

import json

import pytest
from typer.testing import CliRunner

from nightschool import InputError, Problem, Workspace
from nightschool.core import workspace as core
from nightschool.core.records import write_manifest
from nightschool.data import tables
from nightschool.flows.cli import app


def answer(name, **columns):
    flags = dict.fromkeys(("correct", "truncated", "grader_failed", "prompt_too_long"), False)
    about = {"id": name, "split": "test", "source": "sums", "tags": [], "grader": "math"}
    return about | flags | {"question": "1 + 1", "answer": "2", "response": "3"} | columns


RIGHT = [answer(f"right {n}", correct=True, reason="the same number") for n in range(2100)]
WRONG = [
    answer("number", reason="a different number", tags=["hard", "long"]),
    answer("rows", reason="2 rows in place of 3", source="shop", response="SELECT (.*) \x1b[2J"),
    answer("more rows", reason="7 rows in place of 1", source="shop", tags=["hard"]),
    answer("cut", reason="no answer", truncated=True),
    answer("failed", reason="timed out", grader_failed=True),
    answer("long", prompt_too_long=True, split="benchmark", question="Die STRASSE"),
]
SHOWN = answer("shown", correct=None, loss=1.0, bytes=2)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    workspace = core.Workspace(tmp_path_factory.mktemp("workspace"))
    for name in ("params.yaml", "dvc.yaml"):
        (workspace.root / name).touch()
    problem = tables.problem_row(Problem("Held out?", "1", tags=("easy",)))
    for stage, table, rows, schema in (
        ("evaluate@sft", "answers", [*RIGHT, *WRONG, SHOWN], tables.ANSWERS),
        ("evaluate@sft", "dev", [answer("dev", split="dev")], tables.ANSWERS),
        ("evaluate@base/baselines/0", "answers", WRONG[:1], tables.ANSWERS),
        ("evaluate@rl", "answers", WRONG[:1], tables.ANSWERS),
        ("curate", "train", [], tables.PROBLEMS),
        ("curate", "dev", [problem], tables.PROBLEMS),
        ("difficulty", "difficulty", [{"id": "a", "correct": 0}], tables.DIFFICULTY),
    ):
        tables.write_rows(workspace.output(stage) / f"{table}.parquet", rows, schema)
    for stage in ("curate", "difficulty", "sft", "evaluate@sft", "evaluate@rl", "merge"):
        write_manifest(workspace.output(stage), {"problems": 1})
    teacher = {"name": "org/teacher", "folder": "baselines/0"}
    write_manifest(workspace.output("evaluate@base"), {}, baselines=[teacher])
    return workspace.root


@pytest.fixture
def show(root, monkeypatch):
    monkeypatch.chdir(root)
    return lambda *words: CliRunner().invoke(app, ["show", *words], catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"verdict": "wrong"}, [row["id"] for row in WRONG]),
        ({"verdict": "right"}, [row["id"] for row in RIGHT]),
        ({"verdict": "cut-off"}, ["cut"]),
        ({"verdict": "undecided"}, ["failed"]),
        ({"verdict": "too-long"}, ["long"]),
        ({"reason": "a different number"}, ["number"]),
        ({"reason": "NUMBER"}, ["number", "rows", "more rows"]),
        ({"reason": "in place of 3"}, ["rows"]),
        ({"tag": "hard"}, ["number", "more rows"]),
        ({"tag": "hard", "source": "shop"}, ["more rows"]),
        ({"text": "(.*)"}, ["rows"]),
        ({"text": "straße"}, ["long"]),
        ({"text": "nowhere"}, []),
        ({"split": "benchmark"}, ["long"]),
        ({"split": "dev"}, ["dev"]),
    ],
)
def test_the_command_and_python_find_the_same_rows_in_the_whole_table(
    filters, expected, root, show
):
    table = Workspace(root).answers("sft", **filters)
    assert (table.schema, table["id"].to_pylist()) == (tables.ANSWERS, expected)
    printed = json.loads(show("sft", "--json", *(f"--{k}={v}" for k, v in filters.items())))
    assert [row["id"] for row in printed["rows"]] == expected
    assert printed["matched"] == len(expected)


def test_failures_are_counted_beyond_the_rows_that_are_printed(root, show):
    failures = Workspace(root).failures("sft", split="test")
    assert [(each.reason, each.count) for each in failures] == [
        ("a different number of rows", 2),
        ("a different number", 1),
        ("the grader failed", 1),
        ("the response was cut off", 1),
    ]
    assert "2 a different number of rows" in " ".join(show("sft", "--rows=0").split())

    printed = json.loads(show("sft", "--json", "--source=shop", "--rows=1"))
    assert (printed["total"], printed["matched"]) == (2107, 2)
    assert printed["failures"] == [{"stage": "evaluate@sft", **failures[0]}]
    assert [row["failure"] for row in printed["rows"]] == [failures[0].reason]


def test_matches_are_printed_as_text_with_their_count(show):
    printed = show("sft", "--source=shop", "--split=test", "--rows=1")
    assert printed.startswith("evaluate@sft: 2 of 2,106 test answers matched\n")
    assert printed.count("question") == 1
    assert "SELECT (.*) \\x1b[2J" in printed


def test_other_tables_and_baselines_are_searched_too(root, show):
    assert "Held out?" in show("curate", "--split=dev", "--tag=easy")
    assert show("org/teacher").startswith("org/teacher: 1 of 1 answers matched")
    assert Workspace(root).answers("org/teacher")["id"].to_pylist() == ["number"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sft --tag=hrad", "no tag hrad in sft. Did you mean hard?"),
        ("sft --source=x", "no source x in sft. Choose from shop, sums."),
        ("sft --split=dev --tag=hard", "no tag hard in the dev split of sft"),
        ("sft --verdict=bad", "Choose from right, wrong, cut-off"),
        ("sft --split=gate", "Choose from dev, test, benchmark"),
        ("curate --split=../x", "Choose from train, dev"),
        ("difficulty --verdict=wrong", "difficulty have no column for --verdict"),
        ("evaluate@rl --split=dev", "evaluated without the dev problems"),
        ("merge --verdict=wrong", "`nightschool run evaluate@merge`"),
    ],
)
def test_a_filter_that_cannot_apply_is_refused(words, message, show):
    with pytest.raises(InputError) as raised:
        show(*words.split())
    assert message in str(raised.value)
