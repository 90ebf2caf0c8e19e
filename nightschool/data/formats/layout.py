"""Which of a row's columns hold the question, the answer and the rest."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields
from string import ascii_lowercase
from typing import Self

from nightschool.config.stages.data import Source
from nightschool.data.formats import names as usual
from nightschool.data.formats.columns import Column, FirstFilled, Getter, Header, Joined, key
from nightschool.data.formats.rows import BadRow
from nightschool.grading.graders import grader_class
from nightschool.types.problem import DEMONSTRATIONS, ENVIRONMENT


@dataclass(frozen=True)
class Layout:
    """Where each part of a problem is found in a row. A part that the row lacks is None."""

    question: Getter | None
    answer: Getter | None
    solution: Getter | None
    thinking: Getter | None
    """The reasoning that led to the reply, where it has a column of its own."""
    verdict: Getter | None
    """Whether a demonstration is a good one, as in TRL's unpaired preferences."""
    system: Getter | None
    history: Getter | None
    tools: Getter | None
    tags: Getter | None
    choices: tuple[Getter, ...]
    """The options of a multiple-choice question: one column that lists them, or a column each."""
    distractors: tuple[Getter, ...]
    """The wrong options, where the right one is the answer's text."""
    images: tuple[Getter, ...]
    media: tuple[Getter, ...]
    entry_point: Getter | None
    starter_code: Getter | None
    test_setup: tuple[Getter, ...]
    database: Getter | None
    missing: tuple[str, ...]
    """Columns that the settings name and the row lacks."""
    needs_answer: bool

    @classmethod
    def of(cls, names: Collection[str], source: Source) -> Self:
        """Find the layout of rows with these column names.

        Raises BadRow if two columns share a name that is needed.
        """
        header, given, grader = Header(names), source.columns, grader_class(source.grader)
        choices = _choices(header, source)
        if given.question:
            question = header.given(given.question)
        else:
            question = _question(Header(_unclaimed(names, source)), source)
        answer = solution = thinking = None
        if not source.unlabelled:
            answer = _answer(header, source, _columns(question), has_choices=bool(choices))
            solutions = usual.OWN_SOLUTION.get(source.grader, ()) + usual.SOLUTION
            solution = header.find(given.solution, solutions)
            # A column is its own solution only if the settings say so, as training on a bare
            # number would teach guessing.
            if solution in (*_columns(question), *_columns(answer)[:1]) and not given.solution:
                solution = None
            # A `prompt` beside `messages` is only their first turn.
            wants_reply = source.grader == DEMONSTRATIONS or not (answer or solution)
            if wants_reply and not (given.question or given.answer):
                question = header.first(usual.CHAT) or question
            if given.solution is None:
                thinking = header.first(usual.THINKING)

        def spare(names: Iterable[str]) -> list[str]:
            taken = {key(column.name) for column in (*_columns(question), *_columns(answer))}
            return [name for name in names if key(name) not in taken]

        return cls(
            question=question,
            answer=answer,
            solution=solution,
            thinking=thinking,
            verdict=header.first(spare(["label"])) if source.grader == DEMONSTRATIONS else None,
            system=header.find(given.system, spare(usual.SYSTEM)),
            history=header.find(given.history, spare(usual.HISTORY)),
            tools=header.find(given.tools, spare(usual.TOOLS)),
            tags=header.find(given.tags, usual.TAGS),
            choices=choices,
            distractors=() if choices else _distractors(header, source),
            images=_images(header, source, spare),
            media=tuple(header.each(spare(usual.MEDIA))),
            entry_point=header.find(given.entry_point, usual.ENTRY_POINT)
            if grader.runs_code
            else None,
            starter_code=header.first(spare(usual.STARTER_CODE)) if grader.runs_code else None,
            test_setup=tuple(header.each(spare(usual.TEST_SETUP))) if grader.runs_code else (),
            database=header.find(given.database, usual.DATABASE) if grader.needs_database else None,
            missing=tuple(header.missing),
            needs_answer=not (
                source.unlabelled or source.judge.criteria or source.grader == ENVIRONMENT
            ),
        )

    @property
    def is_chat(self) -> bool:
        """Whether the question's column holds a whole conversation, with its last reply."""
        return isinstance(self.question, Column) and key(self.question.name) in usual.CHAT

    @property
    def is_complete(self) -> bool:
        """Whether rows with these columns can give problems."""
        has_answer = self.answer or self.solution or self.is_chat
        return bool((self.question or self.images) and (has_answer or not self.needs_answer))

    @property
    def names(self) -> set[str]:
        """The names of the columns that this layout reads."""
        parts = (getattr(self, field.name) for field in fields(self))
        getters = (each for part in parts for each in (part if type(part) is tuple else (part,)))
        return {
            column.name for each in getters if isinstance(each, Getter) for column in each.columns
        }


def could_hold_problems(names: Collection[str], source: Source) -> bool:
    try:
        return Layout.of(names, source).is_complete
    except BadRow:
        return True


def fitting_grader(names: Collection[str], source: Source) -> str | None:
    """A grader that would find its answers in these columns, where the source's finds none."""
    for grader in usual.OWN_ANSWER:
        if could_hold_problems(names, source.model_copy(update={"grader": grader})):
            return grader
    return None


def _columns(getter: Getter | None) -> tuple[Column, ...]:
    return getter.columns if getter else ()


def _unclaimed(names: Collection[str], source: Source) -> list[str]:
    """The columns that may be in the question: those that the settings give to no other part."""
    given, header = source.columns, Header(names)
    specs = filter(None, (given.answer, given.solution, given.system, given.history))
    claimed = set(map(header.given, specs))
    return [name for name in names if Column(name) not in claimed or key(name) in usual.CHAT]


def _question(header: Header, source: Source) -> Getter | None:
    """The question's column, with those that it cannot be answered without."""
    asked = header.first(usual.QUESTION + usual.CHAT)
    for pair in usual.PAIRS:
        if len(both := header.series(pair)) > 1 and asked in (None, *both):
            return Joined(both, "\n", labelled=True)
    question = asked or header.first(usual.INPUT)
    if question is None or key(question.name) in usual.CHAT:
        return question
    name = key(question.name)
    if name == "question" and (body := header.column("body")):
        return Joined((body, question), " ")
    before = usual.CONTEXT + usual.OWN_CONTEXT.get(source.grader, ())
    if name in usual.INPUT:
        before = ("title", *before)
    own = header.series(["instruction", "input"]) if name == "instruction" else (question,)
    columns = tuple(dict.fromkeys((*header.each(before), *own)))
    return Joined(columns) if len(columns) > 1 else question


def _answer(
    header: Header, source: Source, asked: Collection[Column], *, has_choices: bool
) -> Getter | None:
    if source.columns.answer:
        return header.given(source.columns.answer)
    if source.judge.against == "rubric":
        return header.first(usual.RUBRIC)
    general = usual.ANSWER + (usual.RIGHT_CHOICE if has_choices else ())
    names = usual.OWN_ANSWER.get(source.grader, ()) + general
    found = header.each(names + usual.LAST_RESORT.get(source.grader, ()))
    # A column such as `query` may be the question or the answer.
    first = next((column for column in found if column not in asked), None)
    # A file that merges several data sets has a column for the answers of each.
    columns = tuple(header.each(general))
    return FirstFilled(columns) if len(columns) > 1 and first == columns[0] else first


def _choices(header: Header, source: Source) -> tuple[Getter, ...]:
    if given := source.columns.choices:
        return tuple(filter(None, map(header.given, [given] if isinstance(given, str) else given)))
    if listed := header.first(usual.CHOICES + usual.OWN_CHOICES.get(source.grader, ())):
        return (listed,)
    beside = (prefix for name, prefix in usual.PREFIX_BESIDE.items() if header.column(name))
    for prefix in (*usual.OPTION_PREFIXES, *beside):
        for marks in (ascii_lowercase, range(26), range(1, 27)) if prefix else (ascii_lowercase,):
            if len(columns := header.series(f"{prefix}{mark}" for mark in marks)) > 1:
                return columns
    return ()


def _images(
    header: Header, source: Source, spare: Callable[[Iterable[str]], list[str]]
) -> tuple[Getter, ...]:
    if (given := source.columns.images) is not None:
        named = filter(None, [given] if isinstance(given, str) else given)
        return tuple(filter(None, map(header.given, named)))
    ways, more = (tuple(header.each(spare(names))) for names in (usual.IMAGE, usual.MORE_IMAGES))
    return (FirstFilled(ways), *more) if len(ways) > 1 else ways + more


def _distractors(header: Header, source: Source) -> tuple[Getter, ...]:
    for name in usual.DISTRACTOR.get(source.grader, ()):
        numbered = header.series(f"{name}{number}" for number in range(1, 26))
        if columns := numbered or header.series([f"{name}s"]):
            return columns
    return ()
