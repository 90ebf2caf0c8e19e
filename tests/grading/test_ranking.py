from pathlib import Path

import pytest

from nightschool.grading.graders import Graders
from nightschool.types.problem import ANSWER_FORMATS, Problem

graders = Graders(Path())
ORDER, GRADES = '["a", "b", "c"]', '{"x": 0, "y": 1, "z": 3, "w": 1}'


def posed(answer, k=None):
    return Problem("Rank.", answer, grader="ranking", extra={ANSWER_FORMATS: ["plain"], "k": k})


# The places are worth 1, 0.6309, 0.5 and 0.4307. The best sums are 4.7619 and 4.1309.
@pytest.mark.parametrize(
    ("answer", "k", "response", "score"),
    [
        (ORDER, None, "a, b, c", 1),
        ("1, 2, 3", None, "[1] > [2] > [3]", 1),
        (ORDER, None, "b, a, c", (2 + 3 * 0.6309 + 0.5) / 4.7619),
        (ORDER, None, "c, b, a", (1 + 2 * 0.6309 + 1.5) / 4.7619),
        (ORDER, None, "a, b", (3 + 2 * 0.6309) / 4.7619),
        (ORDER, None, "a, A, a, a", 3 / 4.7619),
        (ORDER, None, "a, a, b", (3 + 1) / 4.7619),
        (ORDER, None, "q, a", 3 * 0.6309 / 4.7619),
        (ORDER, None, "[]", 0),
        (ORDER, 1, "a, c, b", 1),
        (ORDER, 1, "b, a, c", 2 / 3),
        (GRADES, None, "z, w, y", 1),
        (GRADES, None, "z, y, w, x", 1),
        (GRADES, None, "z, y, x, w", (3 + 0.6309 + 0.4307) / 4.1309),
        (GRADES, 2, "x, z, y", 3 * 0.6309 / 3.6309),
    ],
)
def test_the_score_is_ndcg(answer, k, response, score):
    verdict = graders.grade(posed(answer, k), response)
    assert (verdict.score, verdict.correct) == (pytest.approx(score, abs=1e-4), score == 1)


def test_rounding_makes_no_wrong_order_right():
    assert not graders.grade(posed('{"a": 1e30, "b": 2, "c": 1}'), "a, c, b").correct


def test_graded_relevance_is_taught_as_an_order():
    assert graders["ranking"].bare_response(posed(GRADES)) == '["z", "y", "w", "x"]'


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        ('["a", "A"]', "has an item twice"),
        ("[]", "has no relevant item"),
        ('{"a": 0}', "has no relevant item"),
        ('{"a": -1, "b": 1}', "has a relevance that is not a number from 0 up"),
        ('{"a": "high"}', "has a relevance that is not a number from 0 up"),
    ],
)
def test_a_faulty_reference_accepts_nothing(answer, fault):
    assert graders.reference_fault(posed(answer)) == f"the reference {fault}"
    assert graders.grade(posed(answer), "a").score == 0
