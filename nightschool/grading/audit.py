"""An audit of any grader: how often it accepts answers that solve nothing."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from nightschool.grading.graders import Graders, with_each_reference
from nightschool.types.problem import Problem, normalise

MOST_OPTIONS = 20
LONGEST_OPTION = 40

_GUESSES = _FORMULA_COPY, _COMMONEST, _ANOTHERS = (
    "a copy of the question's longest formula",
    "the commonest answer",
    "another problem's answer",
)
"""The attempts that give one well-formed answer, which may be right by chance."""

_FORMULA = re.compile(r"\$\$?([^$]+)\$|\\[(\[](.+?)\\[)\]]", re.DOTALL)


class Score(NamedTuple):
    accuracy: float
    """The share of the problems on which the grader accepts the attempt."""
    unearned: int
    """On how many problems it does so although the attempt is not a lucky guess."""


def audit(
    graders: Graders, problems: Sequence[Problem], others: Sequence[Problem], *, lenient: bool
) -> dict[str, Score]:
    """The score of each way of answering without solving, on labelled problems of one source.

    Answers are borrowed from `others`. Each attempt is tried in every form in which the grader may
    read an answer, and its best form counts.
    """
    grader = graders[problems[0].grader]
    scores = {}
    for name, answers in _attempts(graders, problems, others):
        forms = zip_longest(*map(grader.answer_forms, problems, answers), fillvalue="")
        verdicts = (graders.grade_all(problems, responses, lenient=lenient) for responses in forms)
        right = max(([verdict.correct for verdict in each] for each in verdicts), key=sum)
        unearned = sum(
            is_right and not _is_lucky(graders, problem, answer, name)
            for problem, answer, is_right in zip(problems, answers, right, strict=True)
        )
        scores[name] = Score(sum(right) / len(problems), unearned)
    return scores


def _is_lucky(graders: Graders, problem: Problem, answer: str, attempt: str) -> bool:
    """Whether the attempt happens to be the reference, in its own or an equivalent form."""
    grader = graders[problem.grader]
    if attempt in _GUESSES and grader.references_are_answers:
        # A structured reference may have many right answers, as a ranking with ties has.
        return grader.structured or graders.same_answer(problem, answer)
    rights = map(grader.right_answer, with_each_reference(problem))
    return normalise(answer) in map(normalise, rights)


def _attempts(
    graders: Graders, problems: Sequence[Problem], others: Sequence[Problem]
) -> Iterator[tuple[str, list[str]]]:
    """Each attempt's name, with its answer to each problem."""
    grader, count = graders[problems[0].grader], len(problems)
    yield "an empty answer", [""] * count
    yield "a copy of the question", [problem.question for problem in problems]
    if any(formulas := [_longest_formula(problem.question) for problem in problems]):
        yield _FORMULA_COPY, formulas

    known = [(other.id, answer) for other in others if (answer := grader.right_answer(other))]
    common = [answer for answer, _ in Counter(answer for _, answer in known).most_common()]
    options = sorted([each for each in common if len(each) <= LONGEST_OPTION][:MOST_OPTIONS])
    if len(options) > 1 and not grader.structured:
        yield "a list of every option", [", ".join(options)] * count
    if len(known) > 1:
        yield _COMMONEST, [common[0]] * count
        yield _ANOTHERS, [_borrowed(known, *each) for each in enumerate(problems)]
    for name, answer in grader.blind_answers.items():
        yield name, [answer] * count


def _longest_formula(question: str) -> str:
    return max(("".join(groups) for groups in _FORMULA.findall(question)), key=len, default="")


def _borrowed(known: Sequence[tuple[str, str]], place: int, problem: Problem) -> str:
    owner, answer = known[place % len(known)]
    return answer if owner != problem.id else known[(place + 1) % len(known)][1]
