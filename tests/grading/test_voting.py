from itertools import product
from math import prod

import pytest
from scipy.stats import binom

from nightschool.grading.voting import ballots, majority_at_k
from nightschool.types.problem import Problem


@pytest.mark.parametrize("reference", ["0.5", "3", "77"])
def test_equal_answers_vote_together_whatever_the_reference(reference, graders):
    answers = ["1/2", "3", None, "0.5", "3.0", "", r"\frac{1}{2}"]
    votes = ballots(Problem("How much?", reference), answers, graders)
    assert votes == ["1/2", "3", None, "1/2", "3", None, "1/2"]


def test_programs_vote_together_only_when_they_are_the_same_text(graders):
    programs = ["x = 1", "x = 2", None, "x = 1"]
    assert ballots(Problem("Set x.", "assert x == 1", grader="code"), programs, graders) == programs


@pytest.mark.parametrize(
    ("votes", "k", "expected"),
    [
        ("RRab", 1, 1 / 2),
        ("RRab", 4, 1),
        ("Raab", 4, 0),
        ("RRaa", 4, 1 / 2),
        ("Rab-", 4, 1 / 3),
        ("R---", 4, 1),
        ("----", 4, 0),
        ("RRab", 2, (1 + 1 / 2 + 0 + 1 / 2) / 4),
    ],
)
def test_votes_worked_out(votes, k, expected):
    cast = [None if vote == "-" else vote for vote in votes]
    assert majority_at_k(cast, [vote == "R" for vote in votes], k) == pytest.approx(expected)


@pytest.mark.parametrize("k", [1, 3, 5])
def test_the_estimate_of_a_vote_is_unbiased(k):
    chances = {"right": 0.6, "wrong": 0.4}
    expected = sum(
        prod(map(chances.get, votes)) * majority_at_k(votes, [v == "right" for v in votes], k)
        for votes in product(chances, repeat=7)
    )
    assert expected == pytest.approx(binom.sf(k // 2, k, 0.6))
