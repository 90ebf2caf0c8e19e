import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from nightschool.core.errors import InputError
from nightschool.grading.graders import Graders
from nightschool.types.problem import Problem

graders = Graders(Path())


def read_rows(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def changed(answer):
    """The first digit outside a command raised by one, or else another word."""
    other = re.sub(r"\d", lambda digit: str(int(digit[0]) % 9 + 1), answer, count=1)
    return other if other != answer else "2" + answer


def test_the_problem_chooses_its_grader():
    assert graders.grade(Problem("", "007"), r"\boxed{7}").correct
    assert not graders.grade(Problem("", "007", grader="exact"), r"\boxed{7}").correct
    with pytest.raises(InputError, match="no grader named 'fuzzy'"):
        graders.grade(Problem("", "7", grader="fuzzy"), r"\boxed{7}")


@pytest.mark.parametrize("answer", ["72", "-0.5", " 1,640\n", r"\frac{1}{2}", "NA", "3-4", "a\\"])
@pytest.mark.parametrize("grader", ["math", "exact"])
def test_a_sound_reference_has_no_fault(answer, grader):
    assert graders.reference_fault(Problem("What is 3-4?", answer, grader=grader)) is None


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (" ", "the reference is empty"),
        (r"\text{ }", "the reference is empty"),
        (r"\frac{1}{2", "unbalanced braces"),
        (r"\frac1}{2}", "unbalanced braces"),
        pytest.param("9" * 1001, "longer than 1000 characters", id="long"),
    ],
)
def test_a_reference_that_nothing_can_match_has_a_fault(answer, fault):
    assert fault in graders.reference_fault(Problem("", answer))


@pytest.mark.parametrize("grader", ["math", "choice", "exact"])
def test_an_unlabelled_problem_has_answers_extracted_and_none_right(grader):
    problem = Problem("How many? A) 3 B) 4", "", grader=grader)
    for verdict in (
        graders.grade(problem, r"\boxed{4}"),
        graders.grade(problem, "The answer is 4.", lenient=True),
    ):
        assert (verdict.score, verdict.failed) == (0, False)
        assert graders.same_answer(replace(problem, answer=verdict.extracted), "4")
        assert not graders.same_answer(replace(problem, answer=verdict.extracted), "3")


def test_references_agree_under_the_problems_grader():
    assert graders.same_answer(Problem("", "0.5"), r"\frac12")
    assert graders.same_answer(Problem("", "0.3"), "0.30000000000000004")
    assert not graders.same_answer(Problem("", "0.5"), "5")
    assert not graders.same_answer(Problem("", "0.5", grader="exact"), "1/2")


def test_math500_solutions_are_accepted_and_changed_answers_are_not(datasets_folder):
    rows = read_rows(datasets_folder / "math500" / "test.jsonl")
    assert len(rows) == 500
    for row in rows:
        problem = Problem(row["problem"], row["answer"])
        assert graders.grade(problem, row["solution"]).correct, row["answer"]
        verdict = graders.grade(problem, rf"\boxed{{{changed(row['answer'])}}}")
        assert (verdict.correct, verdict.failed) == (False, False), row["answer"]


def test_gsm8k_answers_are_accepted_and_changed_answers_are_not(datasets_folder):
    rows = [row for path in datasets_folder.glob("gsm8k/*.jsonl") for row in read_rows(path)]
    assert len(rows) == 8792
    for row in rows:
        work, _, answer = row["answer"].rpartition("#### ")
        problem = Problem(row["question"], answer)
        number = int(answer.replace(",", ""))
        assert graders.grade(problem, rf"{work}\boxed{{{number}}}").correct, answer
        assert graders.grade(problem, row["answer"], lenient=True).correct, answer
        assert not graders.grade(problem, rf"{work}\boxed{{{number + 1}}}", lenient=True).correct, (
            answer
        )
