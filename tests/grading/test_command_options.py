"""`nightschool grade` on the lines that `check` prints, and with the options of a source."""

import json
import os
import threading
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nightschool.core.errors import InputError
from nightschool.flows.cli import app
from nightschool.flows.commands.grade_settings import GradeOptions
from nightschool.types.problem import Problem

PLAIN = ("--answer-format", "plain")
ECHO = """
from nightschool import Verdict
def echo(problem, reply):
    return Verdict(1, " ".join(message.content for message in problem.messages), "")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed(*arguments):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return [json.loads(line) for line in done.stdout.splitlines()]


def write(*rows, name="rows.jsonl"):
    with Path(name).open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def scores(rows, *options):
    write(*rows)
    return [v.get("score", v["correct"]) for v in printed("grade", "rows.jsonl", *options)]


def test_a_line_of_checks_brings_its_grader_and_options():
    write({"question": "Which is in Norway?", "choices": ["Rome", "Oslo"], "answer": "B"})
    [line] = printed("check", "rows.jsonl", "--grader", "choice")
    rows = [line | {"response": f"\\boxed{{{city}}}"} for city in ("Oslo", "Rome")]
    assert scores(rows) == [True, False]
    assert scores(rows, "--grader", "exact") == [False, False]


def test_each_line_has_its_own_grader_form_and_accepted_answers():
    extra = {"answer_formats": ["A: {answer}"], "accepted": ["NaCl"]}
    rows = [
        {"grader": "exact", "answer": "salt", "extra": extra, "response": "A: NaCl"},
        {"grader": "ranking", "answer": '["a", "b"]', "extra": {"k": 1}, "response": "\\boxed{b}"},
    ]
    assert scores(rows) == [True, 0.5]


def test_lines_may_come_through_a_pipe():
    os.mkfifo("pipe")
    row = {"grader": "set", "answer": "a, b", "response": "\\boxed{a}"}
    threading.Thread(target=write, args=[row], kwargs={"name": "pipe"}, daemon=True).start()
    assert printed("grade", "pipe")[0]["score"] == 0.6667


def test_a_plug_in_sees_the_conversation_and_runs_only_if_it_is_asked_for(tmp_path):
    (tmp_path / "mine.py").write_text(ECHO)
    turns = [("system", "one"), ("user", "two"), ("assistant", "three"), ("user", "four")]
    write({"messages": [{"role": r, "content": c} for r, c in turns], "answer": "five"})
    [line] = printed("check", "rows.jsonl", "--grader", "mine.py:echo")
    write(line | {"response": "five"})
    with pytest.raises(InputError, match=r"add --grader mine\.py:echo"):
        printed("grade", "rows.jsonl")
    [verdict] = printed("grade", "rows.jsonl", "--grader", "mine.py:echo")
    assert verdict["extracted"] == "one two three four"


def test_a_line_cannot_turn_the_sandbox_off(monkeypatch):
    monkeypatch.setattr("nightschool.flows.commands.grade_settings.require_sandbox", str)
    extra = {"sandbox": {"seconds": 2, "unsafe_no_sandbox": True}}
    [problem] = GradeOptions().applied([Problem("", "assert f()", grader="code", extra=extra)], [])
    assert problem.extra == {"sandbox": {"seconds": 2, "unsafe_no_sandbox": False}}


def test_options_stand_in_for_a_sources_settings(tmp_path):
    write({"answer": "yes", "response": "No"}, {"answer": "yes", "response": "Yes"})
    for labels, first in (([], None), (["--label", "yes", "--label", "no"], "no")):
        verdicts = printed("grade", "rows.jsonl", "--grader", "label", *PLAIN, *labels)
        assert [each["extracted"] for each in verdicts] == [first, "yes"]

    rows = [{"answer": {"a": 1, "b": 2}, "response": '{"a": 1, "c": 2}'}]
    (tmp_path / "schema.json").write_text('{"required": ["b"]}')
    assert scores(rows, "--grader", "json") == [0.5]
    assert scores(rows, "--grader", "json", "--json-schema", "schema.json") == [False]

    rows = [{"answer": ["a", "b"], "response": "a"}]
    assert scores(rows, "--grader", "ranking", "--ndcg-at", "1", *PLAIN) == [True]


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({}, ["--answer-format", "Answer:"], "--answer-format: give boxed, plain, or a pattern"),
        ({}, ["--ndcg-at", "3"], "--ndcg-at has no effect without --grader ranking"),
        ({}, ["--grader", "json", "--json-schema", "absent"], "Cannot read absent as JSON"),
        ({"grader": "set", "response": None}, [], 'line 1, has no usable "response"'),
        ({"grader": "set", "response": "\boxed{a}"}, [], "with one backslash"),
        ({"grader": "set", "extra": {"accepted": "a"}}, [], 'has no usable "extra.accepted"'),
        ({"grader": "ranking", "extra": {"k": "2"}}, [], 'has no usable "extra.k"'),
    ],
)
def test_bad_input_is_named(row, options, message):
    with pytest.raises(InputError, match=message):
        scores([{"answer": "1", "response": "1", **row}], *options)
