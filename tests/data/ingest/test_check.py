import json
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).with_name("nightschool")


def check(folder, *arguments):
    done = subprocess.run(
        [COMMAND, "check", *arguments], cwd=folder, capture_output=True, encoding="utf-8"
    )
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def test_problems_go_to_stdout_and_the_rest_to_stderr(tmp_path):
    rows = "".join(f"Zoë\u2028has {number}.;How many?;{number}\n" for number in range(30))
    (tmp_path / "a.csv").write_bytes(f"Story;Ask;Answer\n{rows}[b]Half;of 7?;3,5\n".encode())
    status, problems, said = check(tmp_path, "a.csv", "--question", "{Story} {Ask}")
    assert (status, len(problems)) == (0, 30)
    assert problems[2] == {
        "id": problems[2]["id"],
        "question": "Zoë\u2028has 2. How many?",
        "answer": "2",
        "solution": None,
        "source": "a",
        "tags": [],
        "grader": "math",
        "extra": {},
    }
    for part in ("a.csv, line 32: ambiguous decimal comma: 3,5", "separated by ;", "31 read"):
        assert part in said


def test_what_would_stop_ingest_gives_status_2_after_the_good_rows(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\nOne?,1\nTwo?,\n")
    status, problems, said = check(tmp_path, "a.csv")
    assert (status, len(problems)) == (2, 1)
    assert "data.max_set_aside" in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["none.csv"], "does not exist"), (["a.csv", "--decimal", "dot"], "--decimal: ")],
)
def test_bad_arguments_get_a_sentence(tmp_path, arguments, message):
    status, _, said = check(tmp_path, *arguments)
    assert status == 2
    assert message in said
    assert "Traceback" not in said


def test_in_a_workspace_the_matching_source_gives_the_settings(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").write_text("Frage,Antwort,Andere\nEins?,1,one\n")
    (tmp_path / "dvc.yaml").touch()
    ours = {"path": "data", "name": "ours", "columns": {"question": "Frage", "answer": "Antwort"}}
    (tmp_path / "params.yaml").write_text(json.dumps({"data": {"sources": ["missing", ours]}}))

    _, [problem], _ = check(tmp_path / "data", "a.csv")
    assert (problem["source"], problem["question"], problem["answer"]) == ("ours", "Eins?", "1")
    _, [problem], _ = check(tmp_path, "data/a.csv", "--answer", "Andere", "--grader", "exact")
    assert (problem["question"], problem["answer"], problem["grader"]) == ("Eins?", "one", "exact")


def test_many_rows_with_one_fault_do_not_flood_the_terminal(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\n" + "Q,\n" * 200)
    _, _, said = check(tmp_path, "a.csv")
    assert len(said.splitlines()) < 25
    assert "no answer (200), in answer." in said


@pytest.mark.slow
def test_a_conversation_is_printed_whole_and_can_be_graded(tmp_path):
    row = {"system": "Sort mail.", "text": "Win!", "label": "spam"}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    options = "--label", "spam", "--label", "ham", "--answer-format", "plain"
    _, [line], _ = check(tmp_path, "a.jsonl", *options)
    assert line["messages"] == [
        {"role": "system", "content": "Sort mail."},
        {"role": "user", "content": "Win!"},
    ]
    (tmp_path / "b.jsonl").write_text(json.dumps(line | {"response": "spam"}))
    graded = subprocess.run([COMMAND, "grade", "b.jsonl"], cwd=tmp_path, capture_output=True)
    assert json.loads(graded.stdout)["correct"]
