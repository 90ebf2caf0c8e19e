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


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("The answer is B.\nTell me whether the answer is clear.", True),
        ("The answer is B.\nYour answer is in the atlas too.", True),
        ("B\n\nI hope this answer is useful.", True),
        ("The answer is B. No, the answer is not B.", False),
        ("The answer is B. No, the answer is none of them.", False),
        ("The answer is B. No, the answer is Rome.", False),
        ("La respuesta correcta es B.", True),
        ("Jawaban: B", True),
        ("正解はBです。", True),
        ("巴黎是首都。故选B。", True),
        ("答案是A或B。", False),
        ('{"reason": "not Rome", "answer": "B"}', True),
        (r"\boxed{B Paris}", True),
        (r"\boxed{B. Paris, not Rome}", True),
        (r"\boxed{B. Paris. D. Oslo}", False),
        (r"\boxed{B. Paris Oslo}", False),
        (r"\boxed{B) the capital D) the other}", False),
    ],
)
def test_other_wordings_and_later_mentions(response, expected):
    assert graders.grade(PROBLEMS[0], response, lenient=True).correct is expected


@pytest.mark.parametrize(
    ("answer", "letter"),
    [
        ("-2/7", "A"),
        (r"\frac{-2}{7}", "A"),
        (r"\tfrac27", "B"),
        ("1081.0", "C"),
        (r"D: 3π", "D"),
        (r"23 \times 47", None),
    ],
)
def test_an_options_value_may_be_typeset_another_way_but_not_calculated(answer, letter):
    extra = {"choices": [r"$-\frac{2}{7}$", r"$\frac{2}{7}$", "1,081", r"$3 \pi$"]}
    problems = [Problem("Which?", each, grader="choice", extra=extra) for each in "ABCD"]
    named = [p.answer for p in problems if graders.grade(p, rf"\boxed{{{answer}}}").correct]
    assert named == ([letter] if letter else [])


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
