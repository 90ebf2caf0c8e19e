"""Hints, as in GHPO: if every rollout fails, the policy continues from part of a right trace."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction

from nightschool.models.chat_template import ChatFormat
from nightschool.types.sampling import Tokens

_NUMBER = re.compile(r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:[./]\d+)?")
_FINAL = re.compile(r"\\boxed|```|</think>")


def hints(trace: str, answer: str, shares: Sequence[float], chat: ChatFormat) -> list[Tokens]:
    """The opening of the trace at each of the `shares` of its length, cut before the answer."""
    tokens = chat.completion(chat.before_any_call(trace))[:-1]
    safe = before_answer(chat.response(tokens), answer)
    most = bisect_right(
        range(1, len(tokens) + 1), len(safe), key=lambda count: len(chat.response(tokens[:count]))
    )
    counts = {min(most, int(share * len(tokens))) for share in shares}
    return [tokens[:count] for count in sorted(counts) if count]


def before_answer(text: str, answer: str) -> str:
    """The text before the first of: the end of the reasoning, a box, a code block, the answer."""
    spelled = re.compile(rf"(?<!\w){re.escape(answer)}(?!\w)", re.IGNORECASE)
    mentions = [*_FINAL.finditer(text), *spelled.finditer(text)]
    if len(numbers := _NUMBER.findall(answer)) == 1:
        mentions += [each for each in _NUMBER.finditer(text) if _same(each[0], numbers[0])]
    return text[: min((each.start() for each in mentions), default=len(text))]


def _same(first: str, second: str) -> bool:
    with suppress(ValueError, ZeroDivisionError):
        return Fraction(first.replace(",", "")) == Fraction(second.replace(",", ""))
    return first == second
