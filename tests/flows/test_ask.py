import json
import shutil
from pathlib import Path

import pytest

from nightschool.config.editing import edited
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.flows.ask import ask_file
from nightschool.flows.commands.ask import ask


@pytest.fixture(autouse=True)
def _in_a_workspace(smoke, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(smoke, tmp_path / "w"))
    monkeypatch.setenv("TQDM_DISABLE", "1")


def test_a_system_message_joins_the_prompt_and_an_overlong_prompt_is_refused(capsys):
    ask("1 + 2 + 3", model="base")
    assert "\\boxed{" in capsys.readouterr().out
    with pytest.raises(InputError, match="no room in its context"):
        ask("1 + 2 + 3", model="base", system="x" * 5000)


def rows_of(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def set_sources(*sources):
    params = Path("params.yaml")
    params.write_text(edited(params, [f"data.sources={json.dumps(sources)}"]))


def posed(name, text, **options):
    Path(name).write_text(text)
    return list(ask_file(Workspace(Path.cwd()), name, "base", **options))


def test_every_row_of_a_file_gets_a_line_in_order_and_those_without_an_answer_fail_it(capsys):
    ask("1 + 2 + 3", model="models/teacher")
    response = capsys.readouterr().out.removesuffix("\n")
    boxed = response.partition("\\boxed{")[2].partition("}")[0]
    chat = [("system", "Add."), ("user", "1 + 1"), ("assistant", "2"), ("user", "4 + 4 + 1")]
    rows = [
        {"id": 7, "question": "1 + 2 + 3"},
        {"question": "1 + 2 + 3", "answer": boxed},
        {"question": "1 + 2 + 3", "answer": "77"},
        {"question": "x" * 5000},
        {"messages": [{"role": role, "content": text} for role, text in chat]},
        {"id": "blank", "question": ""},
    ]
    Path("new.jsonl").write_text("\n".join([*map(json.dumps, rows), "{broken"]))

    with pytest.raises(InputError, match="3 of the rows got no answer"):
        ask(file="new.jsonl", model="models/teacher")
    bare, right, wrong, long, conversation, blank, broken = answers = rows_of(capsys)
    assert [each["line"] for each in answers] == [1, 2, 3, 4, 5, 6, 7]
    assert (bare["id"], bare["response"], bare["extracted"]) == ("7", response, boxed)
    assert [each["correct"] for each in (bare, right, wrong)] == [None, True, False]
    assert (conversation["question"], conversation["error"]) == ("4 + 4 + 1", None)
    assert "no room in its context" in long["error"]
    assert (blank["id"], blank["response"]) == ("blank", None)
    assert "not valid JSON" in broken["error"]


def test_a_new_file_is_posed_like_the_source_that_was_trained_on():
    Path("seen.csv").write_text("body,label\nGood.,yes\nBad.,no\n")
    labels = {"path": "seen.csv", "grader": "label", "show_labels": True, "instruction": "Which?"}
    labels["columns"] = {"question": "Review: {body}"}
    set_sources(labels)
    ending = "\n\nLabels: no, yes\n\nWhich?"
    assert posed("a.csv", "body\nFine.\n")[0].question == f"Review: Fine.{ending}"
    assert posed("b.csv", "question\nFine?\n")[0].question == f"Fine?{ending}"
    assert posed("c.csv", "Frage\nGut?\n", column="Frage", source="")[0].question == "Gut?"

    Path("turn.py").write_text(
        "def turn(row):\n    return row['q'] and {'question': row['q'][::-1]}\n"
    )
    code = {"path": "code.jsonl", "name": "code", "grader": "code", "transform": "turn.py:turn"}
    Path("code.jsonl").touch()
    set_sources(labels, code)
    with pytest.raises(InputError, match=r"--source: seen\.csv, code"):
        posed("a.csv", "body\nFine.\n")
    assert posed("seen.csv", "body,label\nGood.,yes\nBad.,no\n")[1].reference == "no"
    program, left_out = posed("d.jsonl", '{"q": "troS"}\n{"q": null}\n', source="code")
    assert program.question.startswith("Sort\n\n")
    assert (program.reference, program.correct, program.error) == (None, None, None)
    assert left_out.error.startswith("left out by the transform")


def test_a_grader_that_counts_on_a_reference_costs_no_response(capsys):
    grader = "return Verdict(float(int(problem.answer) == 6), 'six', 'mine')"
    Path("mine.py").write_text(
        f"from nightschool import Verdict\n\ndef grade(problem, response):\n    {grader}\n"
    )
    set_sources({"path": "data/raw", "grader": "mine.py:grade"})
    bare, labelled = posed("a.csv", "question,answer\n1 + 2 + 3,\n1 + 2 + 3,6\n")
    assert (bare.response, bare.extracted) == (labelled.response, None)
    assert (labelled.extracted, labelled.correct) == ("six", True)
    assert "some rows have no extracted answer" in capsys.readouterr().err
