from pathlib import Path

import pytest

from nightschool.grading.graders import Graders
from nightschool.types.problem import Problem

graders = Graders(Path())


@pytest.mark.parametrize(
    ("reference", "answer", "expected"),
    [
        ("New York", r"\text{new  york}", True),
        ("New York", r"New\ York.", True),
        ("New York", '"New York"', True),
        ("snake_case 5%", r"snake\_case 5\%", True),
        ("café", "cafe\N{COMBINING ACUTE ACCENT}", True),
        ("New York", r"New\quad York", True),
        ("New York", r"\text{New}~\text{York}", True),
        ("it's", "“it\N{RIGHT SINGLE QUOTATION MARK}s”", True),
        ("~/notes", "/notes", False),
        ("New York", "NewYork", False),
        ("New York", "New York City", False),
        ("007", "7", False),
        ("1/2", "0.5", False),
        ("3-4", "-1", False),
        ("listen", "silent", False),
        ("( ) ]", "( ] )", False),
    ],
)
def test_only_case_spacing_and_typesetting_are_ignored(reference, answer, expected):
    assert graders.same_answer(Problem("", reference, grader="exact"), answer) is expected


@pytest.mark.parametrize(
    ("reference", "response", "expected"),
    [
        ("Paris", "The answer is **Paris**. It lies on the Seine.", True),
        ("Paris", "Let me think.\nParis\n", True),
        ("Paris", "Answer: Paris\nI hope that the answer is useful.", True),
        ("Paris", '{"answer": "Paris", "country": "France"}', True),
        ("St. Louis", "Answer: St. Louis", True),
        ("007", "His number is 007, I think", True),
        ("Paris", "Rome or Paris", False),
    ],
)
def test_lenient_takes_a_stated_answer_or_the_last_line(reference, response, expected):
    problem = Problem("", reference, grader="exact")
    assert graders.grade(problem, response, lenient=True).correct is expected
    assert not graders.grade(problem, response).correct
