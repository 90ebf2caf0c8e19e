"""Majority vote: the answer that most of a problem's samples give."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from nightschool.grading.graders import Graders, with_each_reference
from nightschool.types.problem import Problem


def ballots(problem: Problem, answers: Sequence[str | None], graders: Graders) -> list[str | None]:
    """Replace each answer by the first equivalent one, so that 0.5 and 1/2 vote together.

    Answers are compared with each other, and never with the reference answer.
    """
    if not graders[problem.grader].references_are_answers:
        return [answer or None for answer in answers]
    problem = with_each_reference(problem)[0]  # Its accepted answers must not join two ballots.
    forms: dict[str, str] = {}
    for answer in dict.fromkeys(filter(None, answers)):
        rivals = dict.fromkeys(forms.values())
        equal = (
            rival for rival in rivals if graders.same_answer(replace(problem, answer=rival), answer)
        )
        forms[answer] = next(equal, answer)
    return [forms[answer] if answer else None for answer in answers]


def majority_at_k(votes: Sequence[str | None], correct: Sequence[bool], k: int) -> float:
    """The chance that a vote among k samples is right, estimated without bias from all of them.

    It is the mean over every window of k consecutive samples, wrapping around at the end.
    """
    ring = list(zip(votes, correct, strict=True)) * 2
    return fmean(_outcome(ring[start : start + k]) for start in range(len(votes)))


def _outcome(voters: Sequence[tuple[str | None, bool]]) -> float:
    """The chance that one vote is right. A sample with no answer abstains, and ties are random."""
    counts = Counter(vote for vote, _ in voters if vote is not None)
    if not counts:
        return 0.0
    most = max(counts.values())
    return fmean(right for vote, right in voters if vote is not None and counts[vote] == most)
