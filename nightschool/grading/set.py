"""The `set` grader: the same items in any order, with F1 as partial credit."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from nightschool.grading.exact import canonical_text
from nightschool.grading.extract.items import list_in, read_items
from nightschool.grading.extract.json_text import write_json
from nightschool.grading.extract.parsed_answer import ParsedAnswerGrader, UnreadableError
from nightschool.grading.f1 import Matches
from nightschool.types.problem import Problem


class SetGrader(ParsedAnswerGrader[list[str]]):
    structured = True

    def parse(self, problem: Problem, text: str) -> list[str]:
        return list(dict.fromkeys(read_items(text)))

    def spell(self, value: list[str]) -> str:
        return write_json(value)

    def compare(self, problem: Problem, value: list[str]) -> tuple[float, str]:
        matches = Matches.of(_keys(self.reference(problem)), _keys(value))
        if matches.missed or matches.extra:
            return matches.f1, f"items: {matches}"
        return 1.0, "matches the reference"

    def read_prose(self, problem: Problem, text: str) -> str | None:
        return list_in(text)

    def describe_answer(self, problem: Problem) -> str:
        return "The answer is a JSON array of strings, in any order. It may be empty."

    @classmethod
    def summary(cls, pairs: Sequence[tuple[str, str | None]]) -> dict[str, Any]:
        matches = (Matches.of(_keys_in(answer), _keys_in(given)) for answer, given in pairs)
        return {"micro_f1": sum(matches, Matches()).f1}


def _keys(items: Sequence[str]) -> set[str]:
    return set(map(canonical_text, items))


def _keys_in(text: str | None) -> set[str]:
    with suppress(UnreadableError):
        return _keys(read_items(text or ""))
    return set()
