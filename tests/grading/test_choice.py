from pathlib import Path

import pytest

from nightschool.grading.graders import Graders
from nightschool.types.problem import Problem

graders = Graders(Path())

CITIES = ["Rome", "Paris", "A small town", "Oslo"]
PROBLEMS = [
    Problem("Which?", "B", grader="choice", extra={"choices": CITIES}),
    Problem("Which?", "Paris", grader="choice", extra={"choices": CITIES}),
    Problem(
        "Plan A. Which?\nA. Rome\nB. Paris\nC. A small town\nD. Oslo\nPick one.",
        "B",
        grader="choice",
    ),
    Problem("Which? (a) Rome, (b) Paris, (c) A small town, (d) Oslo", "(b)", grader="choice"),
]
each_problem = pytest.mark.parametrize("problem", PROBLEMS)


@each_problem
def test_an_option_is_named_by_its_letter_or_its_text(problem):
    right = [
        "B",
        "b",
        "(B)",
        "B.",
        r"\text{(B)}",
        "Option B",
        "paris",
        "B) Paris",
        "B. the capital",
    ]
    assert [answer for answer in right if not graders.same_answer(problem, answer)] == []


@each_problem
def test_other_options_hedges_and_contradictions_are_wrong(problem):
    wrong = ["A", "Rome", "A or B", "B, C", "(B) or (C)", "(B) (C)", "BC", "B) Rome", "not B", "E"]
    wrong += ["B) Paris or Rome", "A small town"]
    assert [answer for answer in wrong if graders.same_answer(problem, answer)] == []
    assert not graders.grade(problem, r"\boxed{A} or \boxed{B}").correct


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("B", True),
        ("B. Paris\n\nIt lies on the Seine.", True),
        ("The answer is (B).", True),
        ("The answer is B. Rome is in Italy.", True),
        ("Answer: B because Rome is in Italy", True),
        ("The correct option is **B**.", True),
        ("Rome is in Italy.\nSo the capital is Paris.", True),
        ("Rome is in Italy. I choose option B.", True),
        ("The answer is Paris.", True),
        ("A. Rome\nB. Paris", False),
        ("The answer is A or B.", False),
        ("It is Rome or Paris.", False),
        ("It is not Paris.", False),
        ("", False),
    ],
)
def test_lenient_reads_a_choice_from_prose(response, expected):
    assert graders.grade(PROBLEMS[0], response, lenient=True).correct is expected
    assert not graders.grade(PROBLEMS[0], response).correct


def test_an_article_is_not_a_letter():
    problem = Problem("Which?", "A", grader="choice", extra={"choices": CITIES})
    assert not graders.grade(problem, "The answer is a city in France.", lenient=True).correct
    assert not graders.same_answer(problem, "A small town")


def test_options_that_differ_only_in_case_stay_apart():
    problem = Problem("Which?", "B", grader="choice", extra={"choices": ["CO", "Co"]})
    assert graders.reference_fault(problem) is None
    assert not graders.same_answer(problem, "CO")


def test_letters_are_compared_when_no_options_are_known():
    problem = Problem("", "J", grader="choice")
    assert graders.same_answer(problem, "(J) anything")
    assert not graders.same_answer(problem, "I")


@pytest.mark.parametrize("answer", ["E", "1", "Madrid", "A, B"])
def test_a_reference_must_name_one_option(answer):
    problem = Problem("Which?", answer, grader="choice", extra={"choices": CITIES})
    assert "neither the letter nor the text" in graders.reference_fault(problem)
