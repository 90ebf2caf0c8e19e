"""What every engine takes and gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol


@dataclass(frozen=True)
class Sampling:
    """Everything that shapes a sample. A checkpoint's own generation config is never consulted."""

    max_tokens: int
    temperature: float
    """0 is greedy."""
    top_p: float = 1.0
    seed: int = 0


@dataclass(frozen=True)
class Request:
    """One sample to draw. Its randomness comes from the seed, the prompt and the index alone."""

    prompt: tuple[int, ...]
    index: int = 0


@dataclass(frozen=True)
class Sample:
    tokens: tuple[int, ...]
    """With the stop token, when there was one."""
    text: str
    finish: Literal["stop", "length"]


class Engine(Protocol):
    def generate(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        """Answer each distinct request once, as each finishes."""
