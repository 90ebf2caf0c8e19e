"""Sources of labels, sets, objects and rankings, and the settings that shape their problems."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightschool.config.stages.data import DataSettings
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.formats import reasons
from nightschool.data.ingest.summary import IngestSummary
from nightschool.data.sources.catalogue import catalogue
from nightschool.data.tables import read_rows
from nightschool.stages import ingest

TEACHER = {"model": {"model": "big"}}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train.csv").write_text("text,category\nLost it.,card\nGone.,card\nWhere?,Card\n")
    (tmp_path / "test.csv").write_text("text,category\nHow much?,fee\n")
    (tmp_path / "raw.csv").write_text("text\nHello?\n")
    return tmp_path


def test_label_sources_share_one_set_in_its_commonest_spelling(folder, read_sources):
    sources = [{"path": name, "grader": "label"} for name in ("test.csv", "train.csv")]
    result = read_sources(folder, *sources)
    assert result.answers == ["fee", "card", "card", "card"]
    assert [problem.extra for problem in result.problems] == [{"labels": ["card", "fee"]}] * 4


def test_a_label_outside_the_given_set_is_set_aside(rows):
    result = rows(
        *({"text": "T", "label": each} for each in "BC"), grader="label", labels=["b", "a"]
    )
    assert (result.answers, result.set_aside) == (["b"], [(2, reasons.NO_SUCH_LABEL)])


def test_labels_and_an_instruction_are_not_the_rows_own_words(convert):
    settings = {"labels": ["b", "a"], "show_labels": True, "instruction": "Pick one."}
    problem = convert({"premise": "P", "hypothesis": "H", "label": "a"}, grader="label", **settings)
    assert problem.question == "premise: P\nhypothesis: H\n\nLabels: a, b\n\nPick one."
    assert problem.question[slice(*problem.extra["own_words"])] == "premise: P\nhypothesis: H"


def test_class_numbers_in_parquet_get_their_names(read):
    features = {"info": {"features": {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}}}
    table = pa.table(
        {"text": ["A", "B"], "label": [1, 0]}, metadata={"huggingface": json.dumps(features)}
    )
    pq.write_table(table, file := io.BytesIO())
    assert read("a.parquet", file.getvalue(), grader="label").answers == ["yes", "no"]


@pytest.mark.parametrize("kind", ["Sequence", "List"])
def test_class_numbers_in_a_list_get_their_names(read, kind):
    listed = {"feature": {"names": ["joy", "fear"], "_type": "ClassLabel"}, "_type": kind}
    metadata = {"huggingface": json.dumps({"info": {"features": {"labels": listed}}})}
    table = pa.table({"text": ["A"], "labels": [[1, 0]]}, metadata=metadata)
    pq.write_table(table, file := io.BytesIO())
    assert read("a.parquet", file.getvalue(), grader="set").answers == ['["fear", "joy"]']


def test_free_text_is_no_set_of_labels(read):
    with pytest.raises(InputError, match="more than 1,000 labels"):
        read("a.csv", "text,label\n" + "".join(f"T,{n}\n" for n in range(1001)), grader="label")


def test_a_teachers_rows_carry_its_settings_and_the_other_sources_labels(folder):
    raw = {"path": "raw.csv", "grader": "label", "teacher": TEACHER, "role": "split"}
    with pytest.raises(InputError, match="List them in its labels"):
        ingest.run(Workspace(folder), DataSettings.model_validate({"sources": [raw]}))

    data = DataSettings.model_validate({"sources": [raw, {"path": "t*.csv", "grader": "label"}]})
    ingest.run(Workspace(folder), data)
    row = read_rows(Workspace(folder).artifacts("ingest") / "problems.parquet")[0]
    extra = json.loads(row["extra"])
    assert (row["role"], row["answer"], extra["labels"]) == (
        "unlabelled split",
        "",
        ["card", "fee"],
    )
    assert extra["teacher"]["settings"]["model"]["model"] == "big"


@pytest.mark.parametrize(
    ("grader", "cells", "expected"),
    [
        ("json", {"answer": {"b": 1.5, "a": [2, "é"]}}, '{"b": 1.5, "a": [2, "é"]}'),
        ("json", {"answer": {}}, "{}"),
        ("json", {"output": "{'a': True}"}, '{"a": true}'),
        ("json", {"response": 'Here:\n```json\n{"a":1}\n```'}, '{"a": 1}'),
        ("json", {"output": [{"from": "Oslo", "text": "Hi"}]}, '[{"from": "Oslo", "text": "Hi"}]'),
        ("json", {"answer": "{a: 1"}, reasons.NOT_JSON),
        ("set", {"labels": ["b", 1]}, '["b", "1"]'),
        ("set", {"answer": "b, a"}, '["b", "a"]'),
        ("set", {"labels": []}, "[]"),
        ("set", {"labels": [0, 1, 0]}, reasons.FLAGS),
        ("ranking", {"ranking": ["b", "a"]}, '["b", "a"]'),
        ("ranking", {"relevance": {"a": 2, "b": 0, "c": None}}, '{"a": 2, "b": 0}'),
        ("ranking", {"relevance": [0, 2], "candidates": ["a", "b"]}, reasons.NUMBERED_OPTIONS),
        ("ranking", {"ranking": ["a", "a"]}, reasons.NOT_RANKING),
        ("label", {"instruction": "Q", "output": "So \\boxed{spam}."}, "spam"),
        ("label", {"label": None}, reasons.NO_REFERENCE),
    ],
)
def test_a_reference_is_written_as_its_grader_reads_it(convert, grader, cells, expected):
    outcome = convert({"input": "Q", **cells}, grader=grader)
    assert getattr(outcome, "answer", outcome) == expected


def test_a_graders_settings_travel_with_the_problem(convert):
    row, schema = {"query": "Q", "candidates": ["x", "y"], "ranking": ["y", "x"]}, {"type": "array"}
    ranked = convert(row, grader="ranking", ndcg_at=1, answer_format="plain")
    assert (ranked.question, ranked.extra) == (
        "Q\n\n- x\n- y",
        {"k": 1, "answer_formats": ["plain"]},
    )
    assert convert({"query": "Q", "json": []}, grader="json", json_schema=schema).extra == {
        "schema": schema
    }


def test_a_solution_gives_its_answer_in_the_sources_pattern(convert):
    problem = convert(
        {"question": "Q", "solution": "Add.\nResult: 4"}, answer_format="Result: {answer}"
    )
    assert (problem.answer, problem.solution) == ("4", "Add.\nResult: 4")


def test_an_answer_that_is_named_as_the_solution_is_trained_on(convert):
    columns = {"answer": "kind", "solution": "kind"}
    assert (
        convert({"text": "T", "kind": "spam"}, grader="exact", columns=columns).solution == "spam"
    )


@pytest.mark.parametrize(
    ("cells", "advice", "cure"),
    [
        ({"intent": "card"}, "grader to label", {"grader": "label"}),
        ({"output": "card"}, "grader to label", {"grader": "label"}),
        ({"output": '{"a": "b c d e"}'}, "grader to json", {"grader": "json"}),
        ({"output": "It is due to the heat."}, "grader to none", {"grader": "none"}),
        ({"answer": {"a": 1}}, "in answer. If it describes a check", {"grader": "json"}),
        (
            {"answer": [[3, 4]]},
            "columns.answer: answer.0.0.",
            {"columns": {"answer": "answer.0.0"}},
        ),
    ],
)
def test_each_reason_has_one_line_with_a_cure_that_works(tmp_path, convert, cells, advice, cure):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps({'input': 'Q', **cells})}\n" * 20)
    data = DataSettings.model_validate({"sources": ["a.jsonl"]})
    summary = IngestSummary(data)
    list(summary.read(*catalogue(tmp_path, data.sources)))
    [line] = summary.total.explanation(with_rows=False)
    assert "(20)" in line
    assert advice in line
    assert convert({"input": "Q", **cells}, **cure).labelled != (cure == {"grader": "none"})
