"""What may be streamed of an unfinished reply: only text that no later token can change."""

from collections.abc import Sequence
from os.path import commonprefix

from nightschool.models.chat.chat_template import ChatFormat
from nightschool.types.reasoning import FAMILIES

LONGEST_MARK = 12
"""More tokens than any family takes to mark where its reasoning starts or ends."""


def unsettled_tokens(chat: ChatFormat) -> int:
    """How many of the latest tokens may yet turn out to be a header, a trailer or a mark."""
    around_a_reply = len(chat.completion("x")) - 2  # Less the x and the stop token.
    added = {token.content for token in chat.tokenizer.added_tokens_decoder.values()}
    has_marks = any(marks.tokens[0] in added for marks in FAMILIES)
    return max(around_a_reply, LONGEST_MARK if has_marks else 0)


def settled(chat: ChatFormat, tokens: Sequence[int], unsettled: int) -> str:
    """The start that the reply will have, whatever follows these tokens."""
    text = chat.response(tokens)
    if unsettled:
        text = commonprefix([text, chat.response(tokens[:-unsettled])])  # noqa: RUF071
    # Part of a character decodes as U+FFFD, and some tokenizers drop a space before punctuation.
    return text.rstrip("\N{REPLACEMENT CHARACTER} ")


def before_stop(text: str, stops: Sequence[str]) -> str:
    """`text` up to the first of `stops` in it."""
    found = (place for stop in stops if (place := text.find(stop)) >= 0)
    return text[: min(found, default=None)]


def before_possible_stop(text: str, stops: Sequence[str]) -> str:
    """As `before_stop`, and also without an ending that may be the start of one."""
    longest = max(map(len, stops), default=0)
    for place in range(max(0, len(text) - longest + 1), len(text)):
        if any(stop.startswith(text[place:]) for stop in stops):
            return commonprefix([text[:place], before_stop(text, stops)])  # noqa: RUF071
    return before_stop(text, stops)
