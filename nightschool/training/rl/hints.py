"""Hints, as in GHPO: if every rollout fails, the policy continues from part of a right trace."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

from nightschool.config.answer_format import PLAIN
from nightschool.grading.extract.forms import opening
from nightschool.models.chat_template import ChatFormat
from nightschool.types.problem import ACCEPTED, ANSWER_FORMATS
from nightschool.types.reasoning import split_reasoning
from nightschool.types.sampling import Tokens

_NUMBER = re.compile(r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:[./]\d+)?")
_FINAL = re.compile(r"\\boxed|```|</think>")


def hints(
    trace: str,
    answer: str,
    shares: Sequence[float],
    chat: ChatFormat,
    extra: Mapping[str, Any] | None = None,
) -> list[Tokens]:
    """The opening of the trace at each of the `shares` of its length, cut before the answer.

    The problem's `extra` gives the answer's forms and the other accepted answers.
    """
    tokens = chat.completion(chat.before_any_call(trace))[:-1]
    safe, extra = chat.response(tokens), extra or {}
    for form in extra.get(ANSWER_FORMATS, ()):
        safe = before_form(safe, form)
    for each in (answer, *extra.get(ACCEPTED, ())):
        safe = before_answer(safe, each)
    most = bisect_right(
        range(1, len(tokens) + 1), len(safe), key=lambda count: len(chat.response(tokens[:count]))
    )
    counts = {min(most, int(share * len(tokens))) for share in shares}
    return [tokens[:count] for count in sorted(counts) if count]


def before_form(text: str, form: str) -> str:
    """The text before a pattern first opens. A plain answer is all that follows the reasoning."""
    if form == PLAIN:
        return split_reasoning(text)[0]
    return text.partition(start)[0] if (start := opening(form)) else text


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
