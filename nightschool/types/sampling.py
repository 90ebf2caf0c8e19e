"""What every engine takes and gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, Self, TypeVar

Tokens = tuple[int, ...]


class PrefixScope:
    """Calls to an engine that share one are turns of the same episodes, under the same weights.

    The engine may keep what it has read of their prompts for as long as this object lives.
    """


@dataclass(frozen=True)
class Sampling:
    """Everything that shapes a sample. A checkpoint's own generation config is never consulted."""

    max_tokens: int
    temperature: float
    """0 is greedy."""
    top_p: float = 1.0
    seed: int = 0
    logprobs: bool = False
    """Whether each sample carries its tokens' log-probabilities. It never changes the tokens."""
    scope: PrefixScope | None = field(default=None, compare=False, repr=False)

    @property
    def key(self) -> tuple[int, float, float, int]:
        """What decides the tokens, as it goes into the keys of stored caches."""
        return self.max_tokens, self.temperature, self.top_p, self.seed

    def refuse_logprobs(self, source: str) -> None:
        """Fail if log-probabilities are wanted from `source`, which has none to give."""
        if self.logprobs:
            raise ValueError(
                f"{source} gives no log-probabilities. Sample from the embedded engine or vLLM "
                "directly, or leave `Sampling.logprobs` off."
            )

    def effective(self) -> Self:
        """Without the settings that greedy decoding ignores, so that they key no cache."""
        return replace(self, seed=0, top_p=1.0) if self.temperature == 0 else self


@dataclass(frozen=True)
class Request:
    """One sample to draw. Its randomness comes from the seed, the prompt and the index alone."""

    prompt: Tokens
    index: int = 0


@dataclass(frozen=True)
class ChatRequest:
    """One sample to draw from a served model."""

    prompt: tuple[tuple[str, ...], ...]
    """For each message: its role, its text, and then the names of any images."""
    index: int = 0


@dataclass(frozen=True)
class Sample:
    tokens: Tokens
    """The sampled token ids, including the stop token if there was one."""
    text: str
    finish: Literal["stop", "length", "refused"]
    """Why sampling ended. Only an endpoint refuses, and the text is then empty."""
    counted: int = 0
    """The token count that an endpoint reports, since it returns no token ids."""
    logprobs: tuple[float, ...] = ()
    """The log-probability with which each token was drawn, if the sampling asked for them.

    It is taken after the temperature and top-p. A greedy token is certain, so it has 0.
    """

    @property
    def length(self) -> int:
        """The number of tokens that the model wrote."""
        return len(self.tokens) or self.counted


AnyRequest = TypeVar("AnyRequest", Request, ChatRequest)


class EngineFor(Protocol[AnyRequest]):
    def generate(
        self, requests: Sequence[AnyRequest], sampling: Sampling
    ) -> Iterator[tuple[AnyRequest, Sample]]:
        """Draw one sample for each distinct request, and yield them as they finish."""


Engine = EngineFor[Request]
