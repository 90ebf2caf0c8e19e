import json

import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from nightschool.config.stages.data import DataSettings, Source
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.formats.reasons import CURES
from nightschool.stages import ingest

CHAT = [{"role": "user", "content": "One?"}, {"role": "assistant", "content": "#### 1"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Question\nOne?\nTwo?\n"),
        ("a.csv", "id;problem;answer;solution\n1;One?;1;So 1.\n2;Two?;;\n"),
        ("a.jsonl", json.dumps({"messages": CHAT}) + '\n{"prompt": "Two?"}\n'),
        ("a.json", '{"questions": ["One?", "Two?"]}'),
        ("a.json", '{"questions": [{"question": "One?"}, {"question": "Two?"}]}'),
    ],
)
def test_only_the_questions_are_read(read, name, content):
    result = read(name, content, unlabelled=True)
    assert (result.pairs, result.set_aside) == ([("One?", ""), ("Two?", "")], [])
    assert not any(problem.labelled or problem.solution for problem in result.problems)


def test_a_list_of_questions_keeps_its_commas(read):
    result = read("a.csv", 'question\nIf 1, then; what?\n"Or 2,\nthen?"\n', unlabelled=True)
    assert result.pairs == [("If 1, then; what?", ""), ("Or 2,\nthen?", "")]


def test_options_are_still_shown(read):
    result = read("a.csv", "question,A,B\nWhich?,x,y\n", unlabelled=True, grader="choice")
    assert result.pairs == [("Which?\n\nA. x\nB. y", "")]


def test_a_file_without_answers_is_told_of_the_setting(read):
    with pytest.raises(InputError, match="unlabelled"):
        read("a.csv", "question\nOne?\n")
    [(_, reason)] = read("a.jsonl", '{"question": "One?"}').set_aside
    assert "unlabelled" in CURES[reason]


@pytest.mark.parametrize(
    "setting", [{"role": "split"}, {"role": "test"}, {"columns": {"answer": "result"}}]
)
def test_settings_that_need_answers_are_refused(setting):
    with pytest.raises(ValidationError, match="an unlabelled source"):
        Source.model_validate({"path": "a.csv", "unlabelled": True, **setting})


def test_ingest_tells_curation_which_rows_are_unlabelled(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\nOne?,1\n")
    (tmp_path / "b.csv").write_text("question\nTwo?\n")
    data = DataSettings.model_validate({"sources": [".", {"path": "b.csv", "unlabelled": True}]})
    ingest.run(Workspace(tmp_path), DataSettings.model_validate(data.model_dump()))
    rows = pq.read_table(tmp_path / "artifacts/ingest/problems.parquet").to_pylist()
    assert [(row["answer"], row["role"]) for row in rows] == [("1", "split"), ("", "unlabelled")]
