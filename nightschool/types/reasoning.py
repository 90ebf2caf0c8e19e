"""The tags that mark reasoning and tool results, and how a response is split at them."""

from collections.abc import Iterable

THINK_OPEN = "<think>"
THINK_CLOSE = "</think>"
RESULT_OPEN = "<tool_result>"
RESULT_CLOSE = "</tool_result>"


def split_reasoning(response: str) -> tuple[str, str]:
    """The reasoning and what follows it. Reasoning that never closes leaves no answer.

    Every turn but the last is reasoning, so nothing that a tool gave is ever the answer.
    """
    last = max(THINK_CLOSE, RESULT_CLOSE, key=response.rfind)
    reasoning, closed, answer = response.rpartition(last)
    answer, reopened, unfinished = answer.partition(THINK_OPEN)
    if reopened:
        return reasoning + closed + answer + reopened + unfinished, ""
    return reasoning + closed, answer


def broken_up(text: str, marks: Iterable[str]) -> str:
    """Put a zero-width space into each of `marks` in `text`, so that it is read as plain text."""
    for mark in marks:
        if mark in text:
            text = text.replace(mark, f"{mark[0]}\N{ZERO WIDTH SPACE}{mark[1:]}")
    return text
