"""The `ranking` grader: items in order of relevance, scored by NDCG."""

import math
from collections.abc import Sequence

from nightschool.grading.exact import canonical_text
from nightschool.grading.extract.items import list_in, read_items
from nightschool.grading.extract.json_text import read_json, write_json
from nightschool.grading.extract.parsed_answer import ParsedAnswerGrader, UnreadableError
from nightschool.types.problem import Problem

MOST_RELEVANCE = 1e100

NEARLY_RIGHT = 0.9999
"""The highest score of a wrong order, which rounding must not make right."""


class RankingGrader(ParsedAnswerGrader[list[str]]):
    """A problem's `extra` may hold `k`, the number of first places that are scored."""

    structured = True

    def parse(self, problem: Problem, text: str) -> list[str]:
        return read_items(text)

    def spell(self, value: list[str]) -> str:
        return write_json(value)

    def reference(self, problem: Problem) -> list[str]:
        relevance = _relevance(problem.answer)
        return sorted(relevance, key=relevance.__getitem__, reverse=True)

    def compare(self, problem: Problem, value: list[str]) -> tuple[float, str]:
        k = problem.extra.get("k")
        left = {canonical_text(item): gain for item, gain in _relevance(problem.answer).items()}
        ideal = sorted(filter(None, left.values()), reverse=True)[:k]
        gains = [left.pop(canonical_text(item), 0.0) for item in value[:k]]
        if gains[: len(ideal)] == ideal:
            return 1.0, "matches the reference"
        ndcg = _dcg(gains) / _dcg(ideal)
        return min(ndcg, NEARLY_RIGHT), f"NDCG{f'@{k}' if k else ''} is {ndcg:.4f}"

    def read_prose(self, problem: Problem, text: str) -> str | None:
        return list_in(text)

    def describe_answer(self, problem: Problem) -> str:
        return "The answer is a JSON array of the items, each once, with the best first."


def _dcg(gains: Sequence[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, start=1))


def _relevance(reference: str) -> dict[str, float]:
    """Each item's relevance. That of n items in order runs from n down to 1."""
    if reference.lstrip().startswith("{") and isinstance(given := read_json(reference), dict):
        pairs = [(item, _number(value)) for item, value in given.items()]
    else:
        items = read_items(reference)
        pairs = [(item, len(items) - place) for place, item in enumerate(items)]
    if len({canonical_text(item) for item, _ in pairs}) < len(pairs):
        raise UnreadableError("has an item twice")
    if not any(value for _, value in pairs):
        raise UnreadableError("has no relevant item")
    return dict(pairs)


def _number(value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= MOST_RELEVANCE:
        raise UnreadableError("has a relevance that is not a number from 0 up")
    return float(value)
