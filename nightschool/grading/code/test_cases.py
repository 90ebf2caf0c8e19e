"""The two forms of a code problem's answer: test code, or pairs of input and output as JSON."""

import json
from decimal import Decimal
from typing import NamedTuple

from nightschool.grading.code.syntax import parse_python
from nightschool.grading.extract.code_blocks import last_block

PYTHON = ("python", "py", "python3")


class Case(NamedTuple):
    input: str
    output: str


def cases_in(answer: str) -> list[Case] | None:
    """The pairs that an answer lists, or None where it is test code."""
    return _cases(_structure(answer))


def written_tests(tests: object) -> str:
    """A data set's tests as a reference answer. Raises ValueError with what is wrong."""
    tests = _structure(tests)
    if cases := _cases(tests):
        return json.dumps([case._asdict() for case in cases])
    if isinstance(tests, list) and all(isinstance(line, str) for line in tests):
        tests = "\n".join(tests)
    if not isinstance(tests, str):
        raise ValueError("neither test code nor pairs of input and output text")
    if tests.lstrip().startswith("```") and (block := last_block(tests, PYTHON)):
        tests = block.code
    if not parse_python(tests := tests.strip()).body:
        raise ValueError("empty")
    return tests


def _structure(tests: object) -> object:
    if isinstance(tests, str) and tests.lstrip().startswith(("[", "{")):
        try:
            return json.loads(tests, parse_float=str, parse_int=str)
        except (ValueError, RecursionError):
            pass
    return tests


def _cases(tests: object) -> list[Case] | None:
    match tests:
        case {"fn_name": str()}:  # Its inputs are a function's arguments, and not text to read.
            return None
        case {"inputs": list(inputs), "outputs": list(outputs)} if len(inputs) == len(outputs):
            pairs = list(zip(inputs, outputs, strict=True))
        case list(items) if all(isinstance(item, dict) for item in items):
            pairs = [(item.get("input"), item.get("output")) for item in items]
        case _:
            return None
    if pairs and all(isinstance(side, str | int | Decimal) for pair in pairs for side in pair):
        return [Case(*map(str, pair)) for pair in pairs]
    return None
