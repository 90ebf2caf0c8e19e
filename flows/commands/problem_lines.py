"""Reading whole problems, as `nightschool check` prints them, each with a response added."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, JsonValue, ValidationError, field_validator

from nightschool.config.answer_format import AnswerFormat
from nightschool.config.base import is_plugin
from nightschool.config.graders import BUILT_IN, GraderName, Queries, Sandbox
from nightschool.config.judge import Judging
from nightschool.config.stages.data import Limits, Source
from nightschool.data.formats.rows import Reading
from nightschool.data.formats.text import Text
from nightschool.grading.graders import grader_class
from nightschool.types.message import Message
from nightschool.types.problem import Problem

_LIMITS = Limits(row_characters=20_000_000)
_CURE = "Give a line that `nightschool check` prints, with a response added."


class _Extra(BaseModel):
    """The parts of a problem's `extra` that the built-in graders rely on."""

    answer_formats: list[AnswerFormat] = []
    accepted: list[str] = []
    labels: list[str] = []
    k: Annotated[int, Field(gt=0, strict=True)] | None = None
    database: str = ""
    stub: str = ""
    sandbox: Sandbox = Sandbox()
    queries: Queries = Queries()
    judge: Judging = Judging()


class _Turn(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tools: list[JsonValue] = []


class _Line(BaseModel):
    question: str = ""
    answer: str | list[JsonValue] | dict[str, JsonValue] | bool
    response: str
    solution: str | None = None
    source: str = ""
    tags: tuple[str, ...] = ()
    grader: GraderName
    extra: _Extra = _Extra()
    messages: list[_Turn] = []

    @field_validator("response")
    @classmethod
    def _has_its_backslashes(cls, response: str) -> str:
        if "\boxed" in response:
            raise ValueError(r"JSON reads \boxed with one backslash as \b, so write \\boxed")
        return response


def read_problem_lines(path: Path, grader: str | None) -> list[tuple[Problem, str]] | None:
    """Each line's problem and response, or None for a file of bare answers and responses.

    Lines are problems if one names its grader, or if the references of `grader` are JSON. If
    given, `grader` replaces each line's own.
    """
    reading = Reading(str(path), Source(path="responses"), _LIMITS)
    rows = list(_rows(path, reading))
    structured = grader and grader_class(grader).structured
    if not (rows and (structured or any(_names_a_grader(row) for _, row in rows))):
        return None
    problems = []
    for number, row in rows:
        if row is None:
            raise reading.refusal(f"is not a JSON object. {_CURE}", number)
        try:
            problems.append(_problem(row | ({"grader": grader} if grader else {})))
        except ValidationError as error:
            fault = error.errors()[0]
            field = ".".join(map(str, fault["loc"][:2]))
            why = fault["msg"].removeprefix("Value error, ")
            raise reading.refusal(f'has no usable "{field}": {why}. {_CURE}', number) from None
    return problems


def _rows(path: Path, reading: Reading) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """Each line's number and its object, if it is one."""
    with suppress(OSError), path.open("rb") as file:
        yield from ((n, _object(line)) for n, line in Text(file, reading).lines() if line.strip())


def _object(line: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(row := json.loads(line), dict):
            # A lone number stays as it is written: 2.50 is not 2.5 to the exact grader.
            written = json.loads(line, parse_float=str, parse_int=str)
            return row | {key: written[key] for key in row if type(row[key]) in (int, float)}
    return None


def _names_a_grader(row: dict[str, Any] | None) -> bool:
    name = (row or {}).get("grader")
    return isinstance(name, str) and (name in BUILT_IN or is_plugin(name))


def _problem(row: dict[str, Any]) -> tuple[Problem, str]:
    line = _Line.model_validate(row)
    answer = line.answer
    messages = tuple(Message.from_record(turn.model_dump()) for turn in line.messages)
    asked = max(
        (n for n, each in enumerate(messages) if each.role == "user"), default=len(messages)
    )
    problem = Problem(
        line.question,
        answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False),
        line.solution,
        line.source,
        line.tags,
        line.grader,
        {key: row[key] for key in ["choices"] if key in row} | row.get("extra", {}),
        history=messages[:asked],
        followups=messages[asked + 1 :],
    )
    return problem, line.response
