import json
import socket
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pyarrow as pa
import pytest

from nightschool.config.expectations import Expectations, read_expectations
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import DIFFICULTY, PROBLEMS, TRACES
from nightschool.data.validation.validate import validate

KEPT = PROBLEMS.append(pa.field("labelled", pa.bool_()))
SCHEMAS = {"problems": KEPT, "difficulty": DIFFICULTY, "traces": TRACES}
SOUND = {
    "problems": {"question": "Why?", "answer": "1", "grader": "math", "labelled": True},
    "difficulty": {"samples": 4, "correct": 1, "pass_rate": 0.25, "route": "learnable"},
    "traces": {"question": "Why?", "answer": "1", "response": "So.", "origin": "teacher"},
}


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed((folder / "data_docs" / "index.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def check(workspace):
    """Validate one sound row for each set of changes."""

    def run(suite, *changes, rules=()):
        rows = [{"id": f"p{n}", **SOUND[suite], **change} for n, change in enumerate(changes)]
        table = pa.Table.from_pylist(rows, SCHEMAS[suite])
        validate(workspace, "stage", suite, table, Expectations.model_validate({suite: [*rules]}))

    return run


def rule(name, fields=None, **kwargs):
    return {"type": f"expect_{name}", "kwargs": kwargs, **(fields or {})}


@pytest.mark.parametrize("suite", SCHEMAS)
@pytest.mark.parametrize("size", [0, 3])
def test_a_sound_table_leaves_one_page_and_no_noise(check, workspace, capsys, suite, size):
    check(suite, *[{}] * size)
    written = [path for path in workspace.root.rglob("*") if path.is_file()]
    assert written == [workspace.artifacts("stage") / "data_docs" / "index.html"]
    assert f"checked {size} rows" in Page(workspace.artifacts("stage")).text
    assert capsys.readouterr() == ("", "")


def test_difficulty_may_be_unmeasured(check, workspace):
    check("difficulty", *[{"samples": 0, "correct": 0, "pass_rate": None}] * 2)
    assert "checked 2 rows" in Page(workspace.artifacts("stage")).text


@pytest.mark.parametrize(
    ("suite", "change", "title"),
    [
        ("problems", {"question": " \n"}, "No question is blank"),
        ("problems", {"answer": None}, "No answer is missing"),
        ("problems", {"answer": ""}, "No answer is blank"),
        ("problems", {"id": "p0"}, "No problem occurs twice"),
        ("difficulty", {"pass_rate": 1.5}, "A pass rate is a share"),
        ("difficulty", {"correct": 5}, "No more samples are right than were drawn"),
        ("difficulty", {"correct": -1}, "No count is negative"),
        ("difficulty", {"route": "medium"}, "Each route is known"),
        ("traces", {"response": ""}, "No response is blank"),
        ("traces", {"origin": "guess"}, "Each origin is known"),
    ],
)
def test_a_failure_names_the_rule_and_shows_the_row(check, workspace, suite, change, title):
    with pytest.raises(InputError, match="failed 1 of its") as failure:
        check(suite, {}, change)
    message = str(failure.value)
    assert title in message
    assert f"id {change.get('id', 'p1')}: " in message
    assert "logs/stage/data_docs/index.html" in message
    assert f"Unexpected rows: {title}" in Page(workspace.evidence("stage")).text
    assert not workspace.artifacts("stage").exists()


def test_a_users_rule_is_put_into_words(check):
    short = rule("column_value_lengths_to_be_between", column="response", max_value=5)
    with pytest.raises(InputError, match=r"response values must .*5 characters") as failure:
        check("traces", {}, {"response": "Far too long."}, rules=[short])
    assert "id p1: response 'Far too long.'" in str(failure.value)
    assert "expectations.yaml" in str(failure.value)


def test_a_rule_about_the_whole_table_shows_what_was_observed(check):
    with pytest.raises(InputError, match=r"pass_rate mean must .*: observed 0\.25"):
        check(
            "difficulty",
            {},
            rules=[rule("column_mean_to_be_between", column="pass_rate", min_value=0.5)],
        )


def test_a_warning_is_shown_and_stops_nothing(check, workspace, capsys):
    fields = {"severity": "warning", "description": "Enough rows"}
    check("traces", {}, rules=[rule("table_row_count_to_equal", fields, value=9)])
    assert "Warning: Enough rows" in capsys.readouterr().err
    assert "warning\nEnough rows" in Page(workspace.artifacts("stage")).text


@pytest.mark.parametrize(
    ("wrong", "hint"),
    [
        (rule("column_values_to_be_uniqe"), "nearest is expect_column_values_to_be_unique"),
        (rule("column_values_to_be_unique", column="quesion"), "columns are id, question"),
        (rule("column_values_to_be_unique", {"severity": "warning"}), "column field required"),
        (rule("column_values_to_be_unique", column="id", most=1), "most extra fields"),
        (rule("column_values_to_match_regex", column="id", regex="("), "missing \\)"),
        (rule("column_mean_to_be_between", column="question", min_value=1), "mean"),
    ],
)
def test_a_rule_that_cannot_be_applied_is_an_input_error(check, wrong, hint):
    with pytest.raises(InputError, match=f"cannot be applied: .*{hint}") as failure:
        check("traces", {}, rules=[wrong])
    assert "Traceback" not in str(failure.value)


@pytest.mark.parametrize(
    "text",
    ["<script>alert(1)</script><img src=x>", "{{ 7 * 7 }} {% raw %}", "$column $$5 &lt; <!-- 中"],
)
def test_users_text_stays_text(check, workspace, text):
    rules = [
        rule("column_values_to_not_be_in_set", column="question", value_set=[text]),
        rule("column_distinct_values_to_be_in_set", column="answer", value_set=["1"]),
        rule("column_values_to_be_unique", {"description": f"Named {text}"}, column="id"),
    ]
    with pytest.raises(InputError):
        check("traces", {"question": text, "answer": text, "response": f"So {text}"}, rules=rules)
    page = Page(workspace.evidence("stage"))
    for shown in (f"this set: {text}", f"Named {text}", f"So {text}"):
        assert shown in page.text
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}


def test_nothing_is_contacted_even_where_analytics_are_allowed(check, monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setenv("GX_ANALYTICS_ENABLED", "true")
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    check("problems", {})
    assert attempts == []


def test_the_file_is_optional_and_may_be_empty(tmp_path):
    assert read_expectations(tmp_path) == Expectations()
    for text in ("# Nothing yet\n", "problems:\n# - type: later\n"):
        (tmp_path / "expectations.yaml").write_text(text)
        assert read_expectations(tmp_path) == Expectations()


def test_the_file_survives_a_pin(tmp_path):
    (tmp_path / "expectations.yaml").write_text(
        "traces:\n- type: expect_column_values_to_be_in_set\n"
        "  kwargs: {column: origin, value_set: [teacher], mostly: 1e-1}\n"
    )
    expectations = read_expectations(tmp_path)
    assert expectations.traces[0].kwargs["mostly"] == 0.1
    pinned = json.dumps(expectations.model_dump(mode="json"))
    assert Expectations.model_validate(json.loads(pinned)) == expectations


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("problem: []", "problem: Extra"),
        ("- type: x", "its top level"),
        ("traces: [{kwargs: {}}]", "traces, entry 1, type"),
        ("traces: [{type: x, column: id}]", "traces, entry 1, column"),
        ("traces: [{type: x, kwargs: {min_value: .nan}}]", "traces, entry 1, kwargs"),
        ("traces: [{type: x, kwargs: {min_value: 2020-01-01}}]", "kwargs, min_value"),
        ("traces: [{type: x, kwargs: {severity: warning}}]", "`severity` goes beside"),
        ("traces: [", "not valid YAML"),
    ],
)
def test_a_wrong_file_is_refused_by_place(tmp_path, text, place):
    (tmp_path / "expectations.yaml").write_text(text)
    with pytest.raises(InputError, match=f"expectations.yaml.*{place}"):
        read_expectations(tmp_path)


def test_the_example_in_the_docs_works(curate, row, tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "curation.md").read_text(encoding="utf-8")
    (tmp_path / "expectations.yaml").write_text(page.split("```yaml")[1].split("```")[0])
    expectations = read_expectations(tmp_path)
    curate([row("Solved?", 1, solution="So.")], expectations=expectations)
    with pytest.raises(InputError, match=r"(?s)failed 2 .*Questions are short.*Half of train"):
        curate([row("Why? " * 200, 1)], expectations=expectations)


def test_great_expectations_is_not_imported_until_a_table_is_checked():
    program = "import sys, nightschool.data.validation.validate; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "nightschool.data.validation.great_expectations" in modules
    assert "great_expectations" not in modules
