from pathlib import Path

import pytest

from nightschool.grading.graders import Graders
from nightschool.types.problem import ANSWER_FORMATS, Problem

graders = Graders(Path())


def posed(answer, form="plain"):
    return Problem("Which?", answer, grader="set", extra={ANSWER_FORMATS: [form]})


@pytest.mark.parametrize(
    ("answer", "response", "score"),
    [
        ('["red", "dark blue"]', '["Dark  Blue", "red"]', 1),
        ('["red", "blue"]', "blue; red.", 1),
        ('["red", "blue"]', "- blue\n- red", 1),
        ('["red", "blue"]', "['blue', 'red', 'red']", 1),
        ("red, blue", '```json\n["blue", "red"]\n```', 1),
        ("[1, 2]", '["2", "1"]', 1),
        ("[]", "[]", 1),
        ('["Paris, Texas"]', '["Paris, Texas"]', 1),
        ('["Paris, Texas"]', '["Paris", "Texas"]', 0),
        ('["red", "blue"]', "red", 2 / 3),
        ('["red", "blue"]', "red, red, RED", 2 / 3),
        ('["red", "blue"]', "red, blue, green", 4 / 5),
        ('["red", "blue"]', "red, green", 1 / 2),
        ('["red", "blue"]', "red or blue", 0),
        ('["red", "blue"]', '["red", "blue"', 0),
        ('["red", "blue"]', '[["red", "blue"]]', 0),
        ('["red", "blue"]', "[]", 0),
        ('["red", "blue"]', 'I see ["green", "red", "blue"]', 0),
        ("[]", "red", 0),
        ("[]", ",", 0),
    ],
)
def test_the_score_is_f1(answer, response, score):
    assert graders.grade(posed(answer), response).score == pytest.approx(score)


@pytest.mark.parametrize(
    ("response", "strict"),
    [
        ("\\boxed{\\{b, a\\}}", True),
        ("\\boxed{\\text{a}, \\text{b}}", True),
        ('I found ["a", "b"] there.', False),
        ("These:\n1. a\n2. b\nThat is all.", False),
        ("The answer is a, b.", False),
    ],
)
def test_a_set_in_a_box_or_in_prose(response, strict):
    assert graders.grade(posed("a, b", "boxed"), response).correct == strict
    assert graders.grade(posed("a, b", "boxed"), response, lenient=True).correct


def test_micro_f1_pools_the_items():
    pairs = [('["a", "b", "c"]', '["A", "d"]'), ('["a"]', '["a"]'), ('["b"]', None)]
    # 2 found, 3 missed and 1 extra.
    assert graders["set"].summary(pairs) == {"micro_f1": 4 / 8}
