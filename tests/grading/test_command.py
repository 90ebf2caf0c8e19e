import json
import subprocess
import sys
from pathlib import Path

import pytest

from nightschool.core.errors import InputError
from nightschool.data.ingest.responses import read_responses

GOOD = '{"answer": "5", "response": "\\\\boxed{5}"}'


def run(folder, *arguments):
    command = [Path(sys.executable).with_name("nightschool"), "grade", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def write(folder, *rows):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_one_verdict_a_line_in_order_outside_a_workspace(tmp_path):
    write(
        tmp_path,
        {"answer": "3\\sqrt{5}", "response": "\\boxed{\\sqrt{45}}"},
        {"answer": 5, "response": "\\boxed{6}"},
        {"answer": 5, "response": "It is 5."},
    )
    (tmp_path / "sympy.py").write_text("raise SystemExit('the worker imported my file')")
    done = run(tmp_path, "rows.jsonl")
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        {"correct": True, "extracted": "\\sqrt{45}", "reason": "matches the reference"},
        {"correct": False, "extracted": "6", "reason": "a different number"},
        {"correct": False, "extracted": None, "reason": "no boxed answer"},
    ]
    assert (done.returncode, done.stderr) == (0, "1 of 3 correct\n")


def test_the_options_choose_the_grader_and_leniency(tmp_path):
    write(tmp_path, {"answer": "B", "choices": ["Rome", "Oslo"], "response": "Answer: Oslo"})
    done = run(tmp_path, "rows.jsonl", "--lenient", "--grader", "choice")
    assert json.loads(done.stdout)["correct"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rows.jsonl"], 'rows.jsonl, line 2, has no "response"'),
        (["absent.jsonl"], "Cannot read absent.jsonl"),
        (["rows.jsonl", "--grader", "maths"], "Use one of: math, choice, exact"),
    ],
)
def test_bad_input_is_one_sentence_and_no_verdicts(tmp_path, arguments, message):
    write(tmp_path, json.loads(GOOD), {"answer": "5"})
    done = run(tmp_path, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("number", ["2.50", "1e-7", "0.0000001", "-0", "9" * 30])
def test_numbers_stay_as_written(tmp_path, number):
    path = tmp_path / "rows.jsonl"
    path.write_text(f'{{"answer": {number}, "response": {number}}}')
    [(problem, response)] = read_responses(path, "exact")
    assert problem.answer == response == number


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "rows.jsonl"
    path.write_bytes(f'{{"Answer": "€5", "Response": "é"}}\r\n\r\n{GOOD}'.encode(encoding))
    rows = [(problem.answer, response) for problem, response in read_responses(path, "math")]
    assert rows == [("€5", "é"), ("5", "\\boxed{5}")]


def test_a_unicode_line_separator_does_not_end_a_row(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text('{"answer": "5", "response": "a\u2028b"}', encoding="utf-8")
    assert [response for _, response in read_responses(path, "math")] == ["a\u2028b"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"answer": "5"', "is not JSON"),
        ('["5", "5"]', "is not a JSON object"),
        ('{"answer": null, "response": "5"}', 'has no "answer"'),
        ('{"answer": NaN, "response": "5"}', 'has no "answer"'),
        ('{"answer": "5", "response": ["5"]}', "has a list or an object"),
        ('{"answer": "5", "response": "\\boxed{5}"}', "has .boxed with one backslash"),
        pytest.param("[" * 100_000, "is nested too deeply", id="deep"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, line, message):
    path = tmp_path / "rows.jsonl"
    path.write_text(f"{GOOD}\n\n{line}\n")
    with pytest.raises(InputError, match=f"rows.jsonl, line 3, {message}"):
        read_responses(path, "math")
