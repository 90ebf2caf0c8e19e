"""Which of a row's columns hold the question, the answer and the rest."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_lowercase
from typing import Self

from nightschool.config.data import Source
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_text
from nightschool.data.formats.rows import BadRow

# The usual names of each column. Of those that a row has, the first listed is used.
QUESTION = ("question", "problem", "prompt", "query", "instruction", "input", "questions")
CHAT = ("messages", "conversations", "conversation")
ANSWER = (
    *("final_answer", "answer", "expected_answer", "correct_answer", "ground_truth", "target"),
    *("reward_model.ground_truth", "answers"),
)
# Names of the answer in a row with options. Without options, they more likely hold a verdict.
RIGHT_CHOICE = ("answer_key", "correct", "label")
SOLUTION = ("solution", "rationale", "reasoning", "explanation", "response", "completion", "output")
CHOICES = ("choices", "options")
TAGS = ("tags",)
# Names of the answer that are particular to a grader. They are tried before the usual ones.
OWN_ANSWER = {
    "code": ("tests", "test", "test_list", "test_code", "unit_tests", "test_cases", "input_output"),
    "sql": ("sql_query", "gold_sql", "query", "sql"),
    "judge": ("reference", "reference_answer"),
}
RUBRIC = ("rubric", "criteria")
OWN_SOLUTION = {"code": ("canonical_solution", "solution", "code")}
ENTRY_POINT = ("entry_point",)
DATABASE = ("db_id", "database", "db")

# Pairs of columns that are joined to make the question, with the text that joins them. One half
# alone cannot be answered, and nothing later would notice.
_HALVES = (
    ("body", " ", "question"),
    ("context", "\n\n", "question"),
    ("passage", "\n\n", "question"),
    ("instruction", "\n\n", "input"),
)
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
_NOT_IN_KEY = re.compile(r"[\s_\-\ufeff\u200b]+")


def key(name: str) -> str:
    """A column's name in a form that ignores letter case, spaces, underscores and hyphens."""
    return _NOT_IN_KEY.sub("", name).rstrip(":*").casefold()


@dataclass(frozen=True)
class Column:
    name: str
    inside: tuple[str, ...] = ()
    """The path to a value nested in the cell: keys of objects, and positions in lists."""

    def of(self, cells: Mapping[str, object]) -> object:
        value = cells[self.name]
        for step in self.inside:
            if isinstance(value, dict):
                value = value.get(step)
            elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            else:
                return None
        return value

    def __str__(self) -> str:
        return ".".join((self.name.strip(), *self.inside))


@dataclass(frozen=True)
class Template:
    """Text with columns filled in, as in `{Body} {Question}`."""

    parts: tuple[str | Column, ...]

    def of(self, cells: Mapping[str, object]) -> str:
        """The filled template, or "" if all its columns are empty in this row."""
        texts = {part: cell_text(part.of(cells)) for part in self.parts if isinstance(part, Column)}
        if not any(texts.values()):
            return ""
        return "".join(part if isinstance(part, str) else texts[part] for part in self.parts)

    def __str__(self) -> str:
        return repr("".join(p if isinstance(p, str) else f"{{{p}}}" for p in self.parts))


Getter = Column | Template


@dataclass(frozen=True)
class Layout:
    """Where each part of a problem is found in a row. A part that the row lacks is None."""

    question: Getter | None
    answer: Getter | None
    solution: Getter | None
    tags: Getter | None
    choices: tuple[Getter, ...]
    """The options of a multiple-choice question: one column that lists them, or a column each."""
    entry_point: Getter | None
    database: Getter | None
    missing: tuple[str, ...]
    """Columns that the settings name and the row lacks."""
    needs_answer: bool

    @classmethod
    def of(cls, names: Collection[str], source: Source) -> Self:
        """Find the layout of rows with these column names.

        Raises BadRow if two columns share a name that is needed.
        """
        header, given, grader = _Header(names), source.columns, source.grader
        if given.choices:
            listed = [given.choices] if isinstance(given.choices, str) else given.choices
            choices = tuple(filter(None, map(header.given, listed)))
        else:
            choices = header.choices()
        question = header.given(given.question) if given.question else header.question()
        answer = solution = None
        if not source.unlabelled:
            # `query` may be the question, or the answer.
            own = tuple(n for n in OWN_ANSWER.get(grader, ()) if key(n) != key(str(question)))
            usual = own + ANSWER + (RIGHT_CHOICE if choices else ())
            answer = header.find(
                given.answer, RUBRIC if source.judge.against == "rubric" else usual
            )
            solution = header.find(given.solution, OWN_SOLUTION.get(grader, ()) + SOLUTION)
        tags = header.find(given.tags, TAGS)
        # A solution that only repeats the answer is dropped, as training on a bare number would
        # teach guessing. A query or prose is kept if the settings name it as the solution.
        repeats_answer = solution == answer and not (grader in ("sql", "judge") and given.solution)
        if repeats_answer or (solution == question and not given.solution):
            solution = None
        entry_point = header.find(given.entry_point, ENTRY_POINT) if grader == "code" else None
        database = header.find(given.database, DATABASE) if grader == "sql" else None
        return cls(
            question=question,
            answer=answer,
            solution=solution,
            tags=tags,
            choices=choices,
            entry_point=entry_point,
            database=database,
            missing=tuple(header.missing),
            needs_answer=not (source.unlabelled or source.judge.criteria),
        )

    @property
    def is_complete(self) -> bool:
        """Whether rows with these columns can give problems."""
        is_chat = isinstance(self.question, Column) and key(self.question.name) in CHAT
        has_answer = self.answer or self.solution or is_chat
        return bool(self.question and (has_answer or not self.needs_answer))

    @property
    def names(self) -> set[str]:
        """The names of the columns that this layout reads."""
        for_grader = (*self.choices, self.entry_point, self.database)
        getters = (self.question, self.answer, self.solution, self.tags, *for_grader)
        parts = (p for g in getters for p in (g.parts if isinstance(g, Template) else (g,)))
        return {part.name for part in parts if isinstance(part, Column)}


def could_hold_problems(names: Collection[str], source: Source) -> bool:
    try:
        return Layout.of(names, source).is_complete
    except BadRow:
        return True


class _Header:
    """Looks up columns by name, and records which of those named in the settings are missing."""

    def __init__(self, names: Collection[str]) -> None:
        self.missing: list[str] = []
        self._names: dict[str, list[str]] = {}
        for name in names:
            self._names.setdefault(key(name), []).append(name)

    def find(self, spec: str | None, usual: Collection[str]) -> Getter | None:
        if spec is None:
            return self.first(usual)
        return self.given(spec) if spec else None

    def first(self, usual: Collection[str]) -> Column | None:
        return next(filter(None, map(self._column, usual)), None)

    def question(self) -> Getter | None:
        question = self.first(QUESTION + CHAT)
        for start, joint, end in _HALVES:
            head, tail = self._column(start), self._column(end)
            if head and tail and question in (head, tail):
                return Template((head, joint, tail))
        return question

    def choices(self) -> tuple[Column, ...]:
        if listed := self.first(CHOICES):
            return (listed,)
        for prefix in ("", "option", "choice"):
            lettered = (self._column(prefix + letter) for letter in ascii_lowercase)
            if len(columns := tuple(filter(None, takewhile(bool, lettered)))) > 1:
                return columns
        return ()

    def given(self, spec: str) -> Getter | None:
        """The column or template that a setting names, or None if a column is missing."""
        if key(spec) in self._names or not _PLACEHOLDER.search(spec):
            return self._required(spec)
        parts: list[str | Column | None] = []
        end = 0
        for match in _PLACEHOLDER.finditer(spec):
            parts += [
                spec[end : match.start()],
                self._required(match[1]) if match[1] else match[0][0],
            ]
            end = match.end()
        return None if None in parts else Template(tuple(filter(None, (*parts, spec[end:]))))

    def _required(self, name: str) -> Column | None:
        if self._names.get(key(name), []).count(name) == 1:
            return Column(name)
        column = self._column(name)
        if column is None:
            self.missing.append(name)
        return column

    def _column(self, name: str) -> Column | None:
        outer, *inside = [name] if key(name) in self._names else name.split(".")
        match self._names.get(key(outer), []):
            case []:
                return None
            case [only]:
                return Column(only, tuple(inside))
            case twins:
                raise BadRow(reasons.TWIN_COLUMNS, " and ".join(map(repr, twins)))
