"""The engine that samples with vLLM, whether that runs here or on a server."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from nightschool.core.errors import NightschoolError
from nightschool.core.hashing import digest
from nightschool.engines.refill import More
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.types.sampling import Request, Sample, Sampling

Order = tuple[Request, dict[str, Any]]
"""A request with its sampling fields, under the names that vLLM gives them."""


@dataclass(frozen=True)
class Completion:
    request: Request
    tokens: tuple[int, ...]
    logprobs: tuple[float, ...] = ()
    """Each token's log-probability at the sampling temperature. Empty unless requested."""


class Backend(Protocol):
    window: int
    """The most tokens in a prompt and its completion together."""

    def complete(self, orders: deque[Order]) -> Iterator[Completion]:
        """Take orders from the queue and complete them. Those added meanwhile may be left."""


class VllmEngine:
    def __init__(self, backend: Backend, chat: ChatFormat, context: int) -> None:
        self.backend = backend
        self.chat = chat
        self.context = context

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, more: More = tuple
    ) -> Iterator[tuple[Request, Sample]]:
        for completion in self.complete(requests, sampling, more):
            yield completion.request, self.sample(completion, sampling)

    def complete(
        self, requests: Sequence[Request], sampling: Sampling, more: More = tuple
    ) -> Iterator[Completion]:
        orders: deque[Order] = deque()

        def enqueue(new: Sequence[Request]) -> Iterator[Completion]:
            """Queue the requests, and yield the empty completions of those beyond the context."""
            # Sorted, so that prompts with a common prefix hit vLLM's prefix cache.
            ordered = sorted(set(new), key=lambda request: (request.prompt, request.index))
            fitting = [request for request in ordered if len(request.prompt) < self.context]
            self._check_room(fitting, sampling)
            orders.extend((each, self.fields(each, sampling)) for each in fitting)
            return (Completion(each, ()) for each in ordered if len(each.prompt) >= self.context)

        yield from enqueue(requests)
        while orders:
            for completion in self.backend.complete(orders):
                yield completion
                yield from enqueue(more())

    def sample(self, completion: Completion, sampling: Sampling) -> Sample:
        tokens = completion.tokens
        stopped = bool(tokens) and tokens[-1] in self.chat.stop_tokens
        logprobs = _logprobs(completion, sampling) if sampling.logprobs else ()
        text = self.chat.response(tokens)
        return Sample(tokens, text, "stop" if stopped else "length", logprobs=logprobs)

    def fields(self, request: Request, sampling: Sampling) -> dict[str, Any]:
        """Every sampling parameter, since a server takes missing ones from the model's config."""
        return {
            "max_tokens": min(sampling.max_tokens, self.context - len(request.prompt)),
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": 0,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            # 60 bits, since vLLM's seed is a signed 64-bit number.
            "seed": int(digest(sampling.seed, request.prompt, request.index)[:15], 16),
            "stop_token_ids": list(self.chat.stop_tokens),
            "ignore_eos": True,  # Otherwise vLLM adds the model's stop tokens to ours.
            "logprobs": 0 if sampling.logprobs else None,  # 0 is the sampled token's alone.
        }

    def _check_room(self, requests: Sequence[Request], sampling: Sampling) -> None:
        """Fail if vLLM's context is too short, as it would cut samples that then get cached."""
        lengths = (min(len(each.prompt) + sampling.max_tokens, self.context) for each in requests)
        if (needed := max(lengths, default=0)) > self.backend.window:
            raise NightschoolError(
                f"A prompt and its sample may take {needed} tokens, and vLLM has room for "
                f"{self.backend.window}. Lower max_tokens, or give vLLM more memory or a higher "
                "--max-model-len."
            )


def _logprobs(completion: Completion, sampling: Sampling) -> tuple[float, ...]:
    tokens, logprobs = completion.tokens, completion.logprobs
    if sampling.temperature == 0:
        return (0.0,) * len(tokens)  # vLLM scores a greedy token as if the temperature were 1.
    if len(logprobs) != len(tokens):
        raise NightschoolError(
            f"vLLM gave {len(logprobs)} log-probabilities for a sample of {len(tokens)} tokens. "
            "Use the pinned version of vLLM, or run `nightschool set runtime.engine=torch`."
        )
    return logprobs
