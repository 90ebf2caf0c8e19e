"""Telling from a sample of problems, as one grader's reader gave them, whether it suits them."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from nightschool.config.base import is_plugin
from nightschool.config.stages.sampling import Example
from nightschool.grading.sql.query_text import is_query
from nightschool.types.problem import DEMONSTRATIONS, Problem, normalise

from .sizes import estimated_tokens

Problems = Sequence[Problem]

_LETTER = re.compile(r"\(?[A-Z]\)?")
_OPTION = re.compile(r"(?:^|\s)\(?B[).:]")
_TEST = re.compile(r'assert|"inputs?"')
_LATEX_COMMAND = re.compile(r"\\(?:text\w*|mbox|begin|end)\{[^}]*\}|\\[A-Za-z]+")
_WITH_UNIT = re.compile(r"[-$€£]*\d[\d.,/]* \(?[a-z /]{1,20}\)?")
_SPELLINGS = re.compile(r'"(?:answer_start|aliases)":|^\{"spans":.*"types":', re.IGNORECASE)
"""The objects in which SQuAD, TriviaQA and DROP list the spellings of one answer."""
_END_OF_SENTENCE = tuple(".!?\u3002\uff01\uff1f")


@dataclass(frozen=True)
class Task:
    grader: str
    evidence: str = "you named it"
    """What `fits` has seen, in words."""
    fits: Callable[[Problems], bool] = bool
    answers_alone: bool = True
    """Whether the reference may be the whole reply. In math, that would teach guessing."""
    system: str | None = None
    """The system message, where the grader reads no `prompt.answer`."""
    few_shot: tuple[Example, ...] = ()
    """Shows a small teacher the form of a reply."""
    unless_column: str | None = None
    """A column which shows that the references mean something else."""


def share(facts: Iterable[object]) -> float:
    found = [bool(fact) for fact in facts]
    return sum(found) / len(found) if found else 0.0


def _are_tests(problems: Problems) -> bool:
    return share(_TEST.search(each.answer) for each in problems) >= 0.9


def _are_queries(problems: Problems) -> bool:
    return share(is_query(each.answer) for each in problems) >= 0.9


def _name_options(problems: Problems) -> bool:
    shown = [each for each in problems if "choices" in each.extra or _OPTION.search(each.question)]
    return sum(bool(_LETTER.fullmatch(each.answer)) for each in shown) >= 0.9 * len(problems)


def _are_math(problems: Problems) -> bool:
    """A few whole numbers that answer questions without any are the numbers of classes."""
    answers = [each.answer for each in problems]
    are_classes = (
        _recur(answers)
        and all(answer.lstrip("-").isdecimal() for answer in answers)
        and share(each.solution or re.search(r"\d", each.question) for each in problems) < 0.8
    )
    return share(map(_is_mathematical, answers)) >= 0.7 and not are_classes


def _are_objects(problems: Problems) -> bool:
    answers = (each.answer for each in problems)
    return share(_is_object(each) and not _SPELLINGS.search(each) for each in answers) >= 0.9


def _are_sets(problems: Problems) -> bool:
    """Other spellings of one answer are a list too, but they recur in no other combination."""
    sets = [frozenset(json.loads(each.answer)) for each in problems]
    items = [item for each in sets for item in each]
    combined = Counter(item for each in set(sets) for item in each)
    return (
        share(len(each) != 1 for each in sets) >= 0.05
        and share(_is_short(item) and _is_text(item) for item in items) >= 0.9
        and share(combined[item] > 1 for item in items) >= 0.5
    )


def _are_labels(problems: Problems) -> bool:
    answers = [each.answer for each in problems]
    return (
        _recur(list(map(normalise, answers)))
        and share(estimated_tokens(each) <= 24 and "\n" not in each for each in answers) >= 0.9
        and share(_is_text(each) or each.lstrip("-").isdecimal() for each in answers) >= 0.5
    )


def only_describe(labelled: Problems, demonstrations: Problems) -> bool:
    """Whether the labels are categories that stand beside replies, which seldom name them."""
    replies = {each.id: normalise(each.answer) for each in demonstrations}
    named = (normalise(each.answer) in replies.get(each.id, "") for each in labelled)
    return bool(replies) and share(named) < 0.5 and not _are_labels(demonstrations)


def _are_names(problems: Problems) -> bool:
    return _are_text(problems) and share(_is_short(each.answer) for each in problems) >= 0.9


def _are_text(problems: Problems) -> bool:
    """Numbers, letters and objects that their own grader cannot read are no text to imitate."""
    return share(_is_text(each.answer) for each in problems) > 0.3


def _recur(answers: Sequence[str]) -> bool:
    counts = Counter(answers)
    return share(counts[answer] > 1 for answer in answers) >= 0.9


def _is_text(answer: str) -> bool:
    return not (_is_mathematical(answer) or _LETTER.fullmatch(answer) or _is_object(answer))


def _is_short(answer: str) -> bool:
    is_phrase = "\n" not in answer and not answer.endswith(_END_OF_SENTENCE)
    return is_phrase and len(answer.split()) <= 6 and estimated_tokens(answer) <= 32


def _is_mathematical(answer: str) -> bool:
    has_words = re.search(r"[^\W\d_]{2}", _LATEX_COMMAND.sub(" ", answer))
    return bool(_WITH_UNIT.fullmatch(answer) or (re.search(r"[\d\\]", answer) and not has_words))


def _is_object(answer: str) -> bool:
    return re.fullmatch(r'\[\s*\]|(?:\[\s*)?\{\s*(?:".*)?\}\s*\]?', answer, re.DOTALL) is not None


_SUMS = (
    Example(
        question="Mia has 9 kites and loses 4. How many does she have now?",
        response="Mia starts with 9 kites and loses 4.\n9 - 4 = 5\nThe answer is \\boxed{5}.",
    ),
    Example(
        question="A box holds 6 pens. Leo buys 7 boxes and gives 3 pens away. How many are left?",
        response="Leo buys 6 * 7 = 42 pens.\n42 - 3 = 39\nThe answer is \\boxed{39}.",
    ),
)

MATH = Task(
    "math", "the answers are numbers or formulas", _are_math, answers_alone=False, few_shot=_SUMS
)
SQL = Task(
    "sql", "the answers are SQL queries", _are_queries, answers_alone=False, system="Write SQLite."
)
TASKS = (
    Task(
        "code",
        "the rows have tests of a program",
        _are_tests,
        answers_alone=False,
        system="Write Python.",
    ),
    SQL,
    Task("choice", "each answer names one of the question's options", _name_options),
    MATH,
    # In verl's layout, an object is the input of a reward function.
    Task("json", "the answers are JSON objects", _are_objects, unless_column="reward_model"),
    Task("set", "each answer lists items that recur in other combinations", _are_sets),
    Task("label", "the same few answers recur", _are_labels),
    Task("exact", "the answers are a few words each, and seldom recur", _are_names),
    Task(
        DEMONSTRATIONS,
        "the replies are free text, which nothing can check",
        _are_text,
        answers_alone=False,
        system="",
    ),
)
"""In the order in which they are tried, since a later one would also read an earlier one's rows."""


def task_named(grader: str) -> Task:
    """A plug-in's reference may be anything that it checks a reply by, so it is no reply."""
    other = Task(grader, answers_alone=not is_plugin(grader))
    return next((task for task in TASKS if task.grader == grader), other)
