"""What every engine takes and gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar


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
class ChatRequest:
    """A request for a model whose tokenizer is elsewhere. Each message is a role and a text."""

    prompt: tuple[tuple[str, str], ...]
    index: int = 0


@dataclass(frozen=True)
class Sample:
    tokens: tuple[int, ...]
    """With the stop token, when there was one."""
    text: str
    finish: Literal["stop", "length", "refused"]
    """Only an endpoint refuses, and then there is no text."""
    counted: int = 0
    """An endpoint keeps its tokens to itself, and says how many there were."""
    given: tuple[int, ...] = ()
    """The places in `tokens` of those that tools' results brought."""
    calls: int = 0

    @property
    def length(self) -> int:
        """Of what the model itself wrote."""
        return len(self.tokens) - len(self.given) or self.counted


AnyRequest = TypeVar("AnyRequest", Request, ChatRequest)


class EngineFor(Protocol[AnyRequest]):
    def generate(
        self, requests: Sequence[AnyRequest], sampling: Sampling
    ) -> Iterator[tuple[AnyRequest, Sample]]:
        """Answer each distinct request once, as each finishes."""


Engine = EngineFor[Request]
