"""The steps of a response, and responses whose steps are labelled."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from nightschool.types.message import Message
from nightschool.types.sampling import Tokens


@dataclass(frozen=True)
class LabelledResponse:
    steps: tuple[str, ...]
    """Together they are the response. One that is labelled as a whole has a single step."""
    labels: tuple[bool | None, ...]
    """For each step, whether it is good, or None where that is not known."""

    @property
    def text(self) -> str:
        return "".join(self.steps)

    @property
    def right(self) -> bool:
        return False not in self.labels


@dataclass(frozen=True)
class LabelledGroup:
    """The labelled responses to one conversation. Of a pair, the better one counts as right."""

    messages: tuple[Message, ...]
    responses: tuple[LabelledResponse, ...]


def split_steps(response: str, separator: str) -> list[str]:
    """The steps, each with the separator that ends it. Blank text is no step of its own."""
    steps: list[str] = []
    for piece in re.split(f"(?<={re.escape(separator)})", response):
        if steps and not (piece.strip() and steps[-1].strip()):
            steps[-1] += piece
        else:
            steps.append(piece)
    return steps


def step_ends(tokens: Tokens, decode: Callable[[Sequence[int]], str], separator: str) -> list[int]:
    """For each step of the decoded tokens, how many of the tokens it and the earlier steps take.

    A token that reaches into the next step, as a space before a word does, belongs to that one.
    """
    counts, ends = range(len(tokens) + 1), [0]
    for offset in accumulate(map(len, split_steps(decode(tokens), separator)[:-1])):
        beyond = bisect_right(counts, offset, ends[-1] + 1, key=lambda n: len(decode(tokens[:n])))
        ends.append(beyond - 1)
    return [*ends[1:], len(tokens)]
