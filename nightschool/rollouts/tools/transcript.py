"""Transcripts: a response that used tools, as one text that is independent of any chat template.

Each call is written between its tool's tags, and each turn is followed by its calls' results.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from nightschool.types.reasoning import RESULT_CLOSE, RESULT_OPEN, broken_up

_RESULT = re.compile(f"{RESULT_OPEN}(.*?){RESULT_CLOSE}", re.DOTALL)


class TextTurn(NamedTuple):
    said: str
    outputs: list[str]
    """The results of the turn's tool calls. The last turn of a response has none."""


def as_text(text: str) -> str:
    """Break up any result tags in `text`, so that neither a model nor a tool can forge a result."""
    return broken_up(text, [RESULT_OPEN, RESULT_CLOSE])


def transcript(turns: Iterable[TextTurn]) -> str:
    return "".join(
        as_text(said) + "".join(f"\n{RESULT_OPEN}{as_text(o)}{RESULT_CLOSE}\n" for o in outputs)
        for said, outputs in turns
    )


def turns_of(text: str) -> list[TextTurn]:
    first, *rest = _RESULT.split(text)
    turns = [TextTurn(first.strip(), [])]
    for output, after in zip(rest[::2], rest[1::2], strict=True):
        turns[-1].outputs.append(output)
        if after.strip():
            turns.append(TextTurn(after.strip(), []))
    return [*turns, TextTurn("", [])] if turns[-1].outputs else turns
