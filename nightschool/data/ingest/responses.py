"""Reading a JSON Lines file of reference answers and responses."""

import io
import json
from collections.abc import Mapping
from pathlib import Path

from nightschool.config.base import is_plugin
from nightschool.config.stages.data import Limits, Source
from nightschool.core.errors import InputError
from nightschool.data.formats.rows import BadRow, Reading
from nightschool.data.formats.text import Text
from nightschool.data.ingest.by_grader import written_answer, written_rubric
from nightschool.grading.code.test_cases import written_tests
from nightschool.grading.graders import grader_class
from nightschool.types.problem import Problem

_LIMITS = Limits(row_characters=20_000_000)
_SHAPE = 'Write one object on each line, as in {"answer": "72", "response": "\\\\boxed{72}"}.'
# Numbers stay as they are written: 2.50 is not 2.5 to the exact grader.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)


def read_responses(
    path: Path, grader: str, settings: Mapping[str, object] | None = None
) -> list[tuple[Problem, str]]:
    """Each row's problem and response. The first bad row is an InputError.

    `settings` become each problem's `extra`, to which a row can add only its choices.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name a JSON Lines file.") from None
    reading = Reading(str(path), Source(path="responses"), _LIMITS)
    rows = []
    for number, line in Text(io.BytesIO(content), reading).lines():
        if line.strip():
            try:
                rows.append(_read_row(line, grader, settings or {}))
            except ValueError as error:
                raise reading.refusal(str(error), number) from None
    return rows


def _read_row(line: str, grader: str, settings: Mapping[str, object]) -> tuple[Problem, str]:
    if len(line) > _LIMITS.row_characters:
        raise ValueError(f"is longer than {_LIMITS.row_characters:,} characters. Shorten it.")
    try:
        row = _DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON ({error.msg}, column {error.colno}). {_SHAPE}") from None
    except RecursionError:
        raise ValueError(f"is nested too deeply. {_SHAPE}") from None
    if not isinstance(row, dict):
        raise ValueError(f"is not a JSON object. {_SHAPE}")

    cells = _by_name(row)
    answer = _answer(cells, line, grader, settings)
    response = _text(cells, "response")
    if "\boxed" in response:
        raise ValueError(r"has \boxed with one backslash, which JSON reads as \b. Write \\boxed.")
    question = (
        _text(cells, "question") if grader_class(grader).needs_judge else cells.get("question")
    )
    problem = Problem(
        question if isinstance(question, str) else "",
        answer,
        grader=grader,
        extra={**settings, "choices": cells["choices"]} if "choices" in cells else settings,
    )
    return problem, response


def _answer(
    cells: dict[str, object], line: str, grader: str, settings: Mapping[str, object]
) -> str:
    """The row's reference answer, in the form that ingest would have given it."""
    if grader_class(grader).runs_code:
        return _tests(cells)
    given = cells.get("answer")
    try:
        if isinstance(shared := settings.get("criteria"), list):
            if rubric := written_rubric(given or "", shared):
                return rubric
            raise ValueError('has no criteria. List them in "answer".')
        if is_plugin(grader) and isinstance(given, list | dict):
            # Read again, with its numbers as numbers.
            return written_answer(_by_name(json.loads(line))["answer"])
    except BadRow as bad:
        raise ValueError(
            f'has an "answer" that cannot be read: {bad.reason}. Correct it.'
        ) from None
    return _text(cells, "answer")


def _by_name(row: dict[str, object]) -> dict[str, object]:
    return {name.strip().lower(): value for name, value in row.items()} | row


def _tests(cells: dict[str, object]) -> str:
    tests = cells.get("answer") or _text(cells, "answer")
    try:
        return written_tests(tests)
    except ValueError as error:
        raise ValueError(f'has tests in "answer" that are {error}. Correct them.') from None


def _text(cells: dict[str, object], name: str) -> str:
    match cells.get(name):
        case str(text):
            return text
        case bool(truth):
            return json.dumps(truth)
        case None:
            raise ValueError(f'has no "{name}". {_SHAPE}')
        case _:
            raise ValueError(f'has a list or an object as its "{name}". Give a text or a number.')
