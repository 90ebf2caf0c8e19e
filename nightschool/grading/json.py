"""The `json` grader: the same JSON value, with F1 over its fields as partial credit."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import JsonValue

from nightschool.config.answer_format import BOXED, PLAIN
from nightschool.grading.extract.code_blocks import last_block
from nightschool.grading.extract.json_text import json_in, read_json, write_json
from nightschool.grading.extract.parsed_answer import ParsedAnswerGrader, UnreadableError
from nightschool.grading.f1 import Matches
from nightschool.types.problem import ANSWER_FORMATS, Problem

if TYPE_CHECKING:
    from nightschool.grading.json_schema import Schema

REARRANGED = 0.99
"""The score of an answer that has just the reference's values, and is still not equal to it."""

Field = tuple[str, ...]
"""The keys that lead to a value. A place in an array is not among them."""


class JsonGrader(ParsedAnswerGrader[JsonValue]):
    """A problem's `extra` may hold a `schema`, which an answer must meet to earn anything."""

    structured = True

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._schema = lru_cache(maxsize=64)(_load_schema)

    def forms(self, problem: Problem) -> Sequence[str]:
        """Where a box is asked for, JSON is also accepted alone or in a code block."""
        return problem.extra.get(ANSWER_FORMATS) or [BOXED, PLAIN]

    def parse(self, problem: Problem, text: str) -> JsonValue:
        schema = problem.extra.get("schema")
        checked = None if schema is None else self._schema(write_json(schema))
        block = None if ANSWER_FORMATS in problem.extra else last_block(text, ("json",))
        value = read_json(block.code if block and block.closed else text)
        if checked and (violation := checked.violation(value)):
            raise UnreadableError(f"does not meet the schema: {violation}")
        return value

    def spell(self, value: JsonValue) -> str:
        return write_json(value)

    def compare(self, problem: Problem, value: JsonValue) -> tuple[float, str]:
        reference = self.reference(problem)
        if _comparable(value) == _comparable(reference):
            return 1.0, "matches the reference"
        matches = Matches.of(_leaves(reference), _leaves(value))
        if matches.missed or matches.extra:
            return matches.f1, f"values: {matches}"
        return REARRANGED * matches.f1, "the same values in another structure or order"

    def read_prose(self, problem: Problem, text: str) -> str | None:
        return json_in(text)

    def describe_answer(self, problem: Problem) -> str:
        schema = problem.extra.get("schema")
        meeting = f" that meets this JSON Schema: {write_json(schema)}" if schema else "."
        return f"The answer is JSON{meeting}"

    @classmethod
    def summary(cls, pairs: Sequence[tuple[str, str | None]]) -> dict[str, Any]:
        """Exact-match slot F1, over all fields and for each field that the references have."""
        by_field: defaultdict[str, Matches] = defaultdict(Matches)
        for answer, extracted in pairs:
            wanted, given = _slots(answer), _slots(extracted)
            for field in wanted.keys() | given.keys():
                by_field[".".join(field) or "$"] += Matches.of(wanted[field], given[field])
        return {
            "micro_f1": sum(by_field.values(), Matches()).f1,
            "f1_by_field": {
                name: each.f1
                for name, each in sorted(by_field.items())
                if each.found or each.missed
            },
        }


def _load_schema(text: str) -> "Schema":
    from nightschool.grading.json_schema import Schema  # Slow to import.

    return Schema(text)


def _comparable(value: JsonValue) -> Hashable:
    """A form of the value in which key order is lost, 1 is 1.0, and true is not 1."""
    if isinstance(value, dict):
        return frozenset((key, _comparable(each)) for key, each in value.items())
    if isinstance(value, list):
        return "array", *map(_comparable, value)
    return isinstance(value, bool), value


def _leaves(
    value: JsonValue, field: Field = (), *, whole_items: bool = False
) -> Iterator[tuple[Field, Hashable]]:
    """Each value with its field. A null is no value. `whole_items` does not enter an array's."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, (*field, key), whole_items=whole_items)
    elif isinstance(value, list):
        for each in value:
            if whole_items and isinstance(each, dict | list):
                yield field, _comparable(each)
            else:
                yield from _leaves(each, field)
    elif value is not None:
        yield field, _comparable(value)


def _slots(text: str | None) -> defaultdict[Field, list[Hashable]]:
    """Each field's values. An object in an array, such as an entity, is right only as a whole."""
    slots = defaultdict(list)
    with suppress(UnreadableError):
        for field, value in _leaves(read_json(text or ""), whole_items=True):
            slots[field].append(value)
    return slots
