"""The chat completions API: the body of a request, and the sample in a reply."""

import json
from dataclasses import dataclass
from math import ceil

from pydantic import AliasPath, BaseModel, Field, NonNegativeInt

from nightschool.config.endpoint import ServedModel
from nightschool.core.hashing import unit_interval
from nightschool.types.reasoning import THINK_CLOSE, THINK_OPEN
from nightschool.types.sampling import ChatRequest, Sample, Sampling

BYTES_PER_TOKEN = 4
"""A rough figure, to estimate a sample's length when the server reports no usage."""


@dataclass(frozen=True)
class Reply:
    sample: Sample
    cost: int | None
    """The tokens of the prompt and the sample together, if the server said."""


def request_body(
    served: ServedModel, request: ChatRequest, sampling: Sampling, max_tokens_field: str
) -> dict[str, object]:
    """The body of a request for one sample.

    `n` is not used: many servers ignore it, and none seeds or counts each choice separately.
    """
    body = {
        "model": served.model,
        "messages": [{"role": role, "content": text} for role, text in request.prompt],
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "seed": int(unit_interval(sampling.seed, request.prompt, request.index) * 2**31),
        max_tokens_field: sampling.max_tokens,
        **served.extra,
    }
    return {name: value for name, value in body.items() if value is not None}


def read_reply(body: bytes) -> Reply:
    """Parse the body of a reply. Raises ValueError if it holds no completion."""
    completion = _Completion.model_validate(json.loads(body))
    message, usage = completion.message, completion.usage or _Usage()
    if completion.finish_reason in ("abort", "error"):
        raise ValueError("the server gave up on the sample")
    cut_off = completion.finish_reason in ("length", "content_filter")
    reasoning = (message.reasoning_content or message.reasoning or "").strip()
    # JSON can carry half of a surrogate pair, which no Parquet file can.
    encoded = _joined(reasoning, message.content or "", cut_off).encode(errors="replace")

    # Reasoning tokens that the server hides are left out of the sample's length.
    hidden = 0 if reasoning else usage.reasoning_tokens or 0
    if usage.completion_tokens:
        length = max(0, usage.completion_tokens - hidden)
        cost = max(usage.total_tokens or 0, (usage.prompt_tokens or 0) + usage.completion_tokens)
    else:
        length, cost = ceil(len(encoded) / BYTES_PER_TOKEN), None
    return Reply(Sample((), encoded.decode(), "length" if cut_off else "stop", length), cost)


def _joined(reasoning: str, content: str, cut_off: bool) -> str:
    """The reasoning and the answer as one text, with the reasoning between think tags."""
    if reasoning:
        closing = "" if cut_off and not content else f"\n{THINK_CLOSE}\n\n{content.lstrip()}"
        return f"{THINK_OPEN}\n{reasoning}{closing}"
    opened_by_the_prompt = THINK_CLOSE in content and THINK_OPEN not in content
    return f"{THINK_OPEN}\n{content}" if opened_by_the_prompt else content


class _Message(BaseModel):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None
    reasoning_tokens: NonNegativeInt | None = Field(
        None, validation_alias=AliasPath("completion_tokens_details", "reasoning_tokens")
    )


class _Completion(BaseModel):
    message: _Message = Field(validation_alias=AliasPath("choices", 0, "message"))
    finish_reason: str | None = Field(
        None, validation_alias=AliasPath("choices", 0, "finish_reason")
    )
    usage: _Usage | None = None
