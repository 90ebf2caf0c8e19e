import sys

import pytest

from nightschool.grading.extract.code_blocks import fenced

PLUGIN = """
from nightschool import Verdict

def grade(problem, response):
    return Verdict(float({}), response, "mine")
"""


@pytest.fixture(autouse=True)
def _own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def audited(curate, rows, **options):
    """The manifest of a source whose problems all go to train, with its attempts' accuracies."""
    manifest = curate(rows, audit=20, near_duplicates=False, **options).manifest
    return manifest, manifest["audit"]["sources"].get("train", {}).get("attempts")


def test_a_sound_grader_gives_only_what_guessing_earns(curate, row):
    answers = ["yes"] * 6 + ["no"] * 4
    rows = [row(f"Is {n} small?", answer, grader="exact") for n, answer in enumerate(answers)]
    rows.append(row("Is 1 red?", "no", "test", source="train", grader="exact"))
    manifest, attempts = audited(curate, rows)
    assert 0 < attempts.pop("another problem's answer") < 1
    assert attempts == {
        "an empty answer": 0,
        "a copy of the question": 0,
        "a list of every option": 0,
        "the commonest answer": round(6 / 11, 4),
    }
    assert manifest["warnings"] == []
    # The test split has one filler, and one problem whose answer is the rarer.
    assert manifest["audit"]["test"]["n"] == 2
    assert manifest["audit"]["test"]["attempts"]["the commonest answer"] == 0


@pytest.mark.parametrize(
    ("rule", "question", "attempt"),
    [
        ("problem.answer in response", "Which colour is thing {n}?", "a list of every option"),
        (
            "problem.answer in response and ',' not in response",
            "Is thing {n} red or blue?",
            "a copy of the question",
        ),
        ("response.startswith('Answer:')", "Which colour is thing {n}?", "an empty answer"),
    ],
)
def test_the_users_own_grader_is_found_out(curate, row, capsys, rule, question, attempt):
    colours = enumerate(["red", "blue"] * 15)
    rows = [row(question.format(n=n), colour, grader="mine.py:grade") for n, colour in colours]
    manifest, attempts = audited(curate, rows, files={"mine.py": PLUGIN.format(rule)})
    assert attempts[attempt] == 1
    (warning,) = manifest["warnings"]
    assert warning.startswith(f"The grader of train accepts {attempt} on 20 of 20 problems")
    assert warning in " ".join(capsys.readouterr().err.split())


def test_a_guess_that_is_the_reference_in_another_form_is_no_fault_of_the_grader(curate, row):
    sizes = enumerate(["0.5", "0.5", "1/2", "7"] * 5)
    rows = [row(f"How long is thing {n}?", size) for n, size in sizes]
    manifest, attempts = audited(curate, rows)
    assert (attempts["the commonest answer"], manifest["warnings"]) == (0.75, [])


def test_a_grader_that_raises_on_an_attempt_is_reported_and_stops_nothing(curate, row):
    rows = [row(f"Write {n}.", n + 1, grader="mine.py:grade") for n in range(3)]
    plugin = PLUGIN.format("int(response or 0) == int(problem.answer)")
    manifest, attempts = audited(curate, rows, files={"mine.py": plugin})
    assert (attempts, manifest["counts"]["train"]) == (None, 4)
    assert "train could not be audited. The grader mine.py:grade raised" in manifest["warnings"][0]


def test_tests_that_any_program_can_pass_are_found(curate, row, sandbox):
    solution = fenced("def f(n): return n + 1", "python")
    tests = [each for n in (1, 2, 3) for each in (f"assert f({n})", f"assert f({n}) > {n}")]
    rows = [
        row(f"Write f, as in {each}.", each, grader="code", solution=solution) for each in tests
    ]
    manifest, attempts = audited(curate, rows)
    assert attempts["a program that agrees with everything"] == 0.5
    assert attempts["another problem's answer"] == 1
    assert "a program that agrees with everything on 3 of 6" in manifest["warnings"][0]


def test_the_audit_can_be_turned_off(curate, sums):
    assert curate(sums(5, "train"), audit=0).manifest["audit"] == {}
