"""The marks of reasoning and of tool results, and how a response is split at them.

Each family of models has marks of its own. Decoding puts `<think>` tags in their place,
so that one model's trace can train another.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

THINK_OPEN = "<think>"
THINK_CLOSE = "</think>"
RESULT_OPEN = "<tool_result>"
RESULT_CLOSE = "</tool_result>"


class ReasoningMarks(NamedTuple):
    """How a family of models writes `<think>` and `</think>`."""

    opening: str
    closing: str
    tokens: tuple[str, ...]
    """The special tokens of the marks. Only this family's tokenizers have the first."""


MISTRAL = ReasoningMarks("[THINK]", "[/THINK]", ("[THINK]", "[/THINK]"))
GEMMA = ReasoningMarks("<|channel>thought\n", "<channel|>", ("<|channel>", "<channel|>"))
HARMONY = ReasoningMarks(
    "<|channel|>analysis<|message|>",
    "<|end|><|start|>assistant<|channel|>final<|message|>",
    ("<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>"),
)
FAMILIES = MISTRAL, GEMMA, HARMONY

# In gpt-oss's harmony format each message has a header. Every channel but `final` is reasoning.
# A server that strips the special tokens leaves the headers' words: `analysis…assistantfinal…`.
_HEADER = r"(?:<\|end\|>)?(?:<\|start\|>[^<]{0,80})?<\|channel\|>"
_HEADER_END = r"[^<]{0,80}(?:<\|constrain\|>[^<]{0,80})?<\|message\|>"
_MARK = re.compile(
    rf"(?P<closing>{THINK_CLOSE}|\[/THINK\]|<channel\|>|{_HEADER}final\b{_HEADER_END}"
    r"|assistantfinal)"
    rf"|{THINK_OPEN}|\[THINK\]|<\|channel>(?:thought\n?)?|{_HEADER}(?:{_HEADER_END}|\w*)"
    r"|\Aanalysis(?=[A-Z]|(?s:.*)assistantfinal)"
)


def split_reasoning(response: str) -> tuple[str, str]:
    """The reasoning and what follows it. Reasoning that never closes leaves no answer.

    Every turn but the last is reasoning, so nothing that a tool gave is ever the answer.
    """
    before, result, _ = response.rpartition(RESULT_CLOSE)
    end = len(before) + len(result)
    # Most responses have no marks, and these searches are much faster than the pattern's.
    tagged = "think>" in response or "THINK]" in response or "channel" in response
    if tagged or "assistantfinal" in response or response.startswith("analysis"):
        for mark in _MARK.finditer(response, end):
            end = mark.end() if mark["closing"] else len(response)
    return response[:end], response[end:]


def with_think_tags(response: str) -> str:
    """The response with `<think>` and `</think>` in place of any other family's marks."""

    def tag(mark: re.Match[str]) -> str:
        if not mark["closing"]:
            return THINK_OPEN
        only_answers = mark.start() == 0 and "<|channel|>" in mark[0]
        return "" if only_answers else THINK_CLOSE

    return _MARK.sub(tag, response)


def broken_up(text: str, marks: Iterable[str]) -> str:
    """Put a zero-width space into each of `marks` in `text`, so that it is read as plain text."""
    for mark in marks:
        if mark in text:
            text = text.replace(mark, f"{mark[0]}\N{ZERO WIDTH SPACE}{mark[1:]}")
    return text
