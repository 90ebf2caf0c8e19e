"""Each model-written file in cases/ is read as expected.json says, with no further settings."""

import json
from pathlib import Path

import pytest

from nightschool.config.stages.data import DataSettings
from nightschool.data.formats import reasons
from nightschool.data.ingest.read import Kept
from nightschool.data.ingest.summary import IngestSummary
from nightschool.data.sources.catalogue import catalogue
from nightschool.grading.graders import Graders

CASES = Path(__file__).with_name("cases")
EXPECTED = json.loads((CASES / "expected.json").read_text())
SETTINGS = {
    (): {},
    ("--grader", "code"): {"grader": "code"},
    ("--database", "db"): {"grader": "sql", "sql": {"database": "db"}},
}


@pytest.fixture(scope="module")
def graders():
    with Graders(CASES) as graders:
        yield graders


def ingested(name):
    source = {"path": name, **SETTINGS[tuple(EXPECTED[name].get("options", ()))]}
    data = DataSettings.model_validate({"sources": [source]})
    summary = IngestSummary(data)
    rows = list(summary.read(*catalogue(CASES, data.sources)))
    return [row.problem for row in rows if isinstance(row, Kept)], summary


@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if case["rows"]])
def test_a_published_shape_is_read_rightly(name, graders, request):
    problems, summary = ingested(name)
    assert summary.objection() is None
    for problem, row in zip(problems, EXPECTED[name]["rows"], strict=True):
        if graders[problem.grader].runs_code:
            request.getfixturevalue("sandbox")
        posed = "\n".join(message.content for message in problem.messages)
        assert [part for part in row["question_contains"] if part not in posed] == []
        assert all(part in problem.solution for part in row.get("solution_contains", ()))
        verdicts = {
            each: graders.grade(problem, each).correct for each in row["right"] + row["wrong"]
        }
        assert verdicts == {each: each in row["right"] for each in verdicts}
        assert graders.reference_fault(problem) is None


def test_a_target_that_the_question_states_is_no_answer():
    problems, summary = ingested("target_in_question.parquet")
    assert (problems, summary.total.reasons) == ([], {reasons.STRUCTURED: 2})
    assert "reward_model.ground_truth" in summary.objection()
    assert "a grader of your own" in summary.objection()


def test_the_right_option_among_distractors_has_no_fixed_letter():
    problems, _ = ingested("distractor_columns.csv")
    assert len({problem.answer for problem in problems}) > 1
