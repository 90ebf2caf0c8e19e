"""The chat completions API: the body of a request, and the sample in a reply."""

import json
from contextlib import suppress
from dataclasses import dataclass
from math import ceil

from pydantic import AliasPath, BaseModel, Field, NonNegativeInt

from nightschool.config.endpoint import ServedModel
from nightschool.core.hashing import unit_interval
from nightschool.core.images import ImageStore
from nightschool.types.message import Message
from nightschool.types.reasoning import THINK_CLOSE, THINK_OPEN
from nightschool.types.sampling import ChatRequest, Sample, Sampling

BYTES_PER_TOKEN = 4
"""A rough figure, to estimate a sample's length when the server reports no usage."""

_ABORTED = {"", "abort", "aborted", "error", "insufficient_system_resource", "network_error"}
_CUT_OFF = {"length", "max_tokens", "model_length", "model_context_window_exceeded"}
_FILTERED = {"content_filter", "refusal", "sensitive", "safety", "recitation", "prohibited_content"}

REFUSED = Sample((), "", "refused")


@dataclass(frozen=True)
class Reply:
    sample: Sample
    cost: int | None
    """The tokens of the prompt and the sample together, if the server said."""


def request_body(
    served: ServedModel,
    request: ChatRequest,
    sampling: Sampling,
    max_tokens_field: str,
    images: ImageStore | None = None,
) -> dict[str, object]:
    """The body of a request for one sample.

    `n` is not used: many servers ignore it, and none seeds or counts each choice separately.
    """
    # Claude rejects top_p beside temperature. A server that takes min_p is not Claude, and would
    # apply a top-p of its own.
    sends_top_p = sampling.top_p < 1 or served.extra.get("min_p") is not None
    body = {
        "model": served.model,
        "messages": [_message(images, *each) for each in request.prompt],
        "temperature": sampling.temperature,
        "top_p": sampling.top_p if sends_top_p else None,
        "seed": int(unit_interval(sampling.seed, request.prompt, request.index) * 2**31),
        max_tokens_field: sampling.max_tokens,
        **served.extra,
    }
    return {name: value for name, value in body.items() if value is not None}


def _message(store: ImageStore | None, role: str, text: str, *images: str) -> dict[str, object]:
    if not images:
        return {"role": role, "content": text}
    assert store
    parts = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": store.data_url(part.name)}}
        for part in Message("user", text, images=images).parts
    ]
    return {"role": role, "content": parts}


def read_reply(body: bytes) -> Reply:
    """Parse the body of a reply. Raises ValueError if it holds no completion, or an aborted one."""
    completion = _Completion.model_validate(json.loads(body))
    choice, usage = completion.choice, completion.usage or _Usage()
    # Gemini adds the cause, as in "content_filter: PROHIBITED_CONTENT".
    finish = (choice.finish_reason or "").partition(":")[0].lower()
    message, cut_off = choice.message or _Message(), finish in _CUT_OFF
    if finish in _FILTERED or message.refusal:
        return Reply(REFUSED, usage.cost)
    if finish in _ABORTED or not (choice.message or cut_off):
        raise ValueError("the server gave up on the sample")
    reasoning = (message.reasoning_content or message.reasoning or "").strip()
    # JSON can carry half of a surrogate pair, which no Parquet file can.
    text = _joined(reasoning, message.content or "", cut_off).encode(errors="replace").decode()
    length = usage.length(with_reasoning=bool(reasoning)) or estimated_tokens(text)
    return Reply(Sample((), text, "length" if cut_off else "stop", length), usage.cost)


def read_error_status(body: bytes) -> int | None:
    """The status in an error's body. OpenRouter sends 200 first, and any later error this way."""
    with suppress(ValueError):
        return _Error.model_validate_json(body).status
    return None


def estimated_tokens(text: str) -> int:
    return ceil(len(text.encode()) / BYTES_PER_TOKEN)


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
    refusal: str | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None
    reasoning_tokens: NonNegativeInt | None = Field(
        None, validation_alias=AliasPath("completion_tokens_details", "reasoning_tokens")
    )

    @property
    def answer_tokens(self) -> int:
        """The tokens after the reasoning.

        OpenAI counts reasoning within `completion_tokens`. xAI does not, and adds it to the total.
        """
        completion, reasoning = self.completion_tokens or 0, self.reasoning_tokens or 0
        added_to_total = (self.total_tokens or 0) - (self.prompt_tokens or 0) - completion
        is_separate = reasoning > completion or added_to_total >= reasoning
        return completion if is_separate else completion - reasoning

    @property
    def cost(self) -> int | None:
        if not (self.completion_tokens or self.total_tokens):
            return None
        parts = (self.prompt_tokens or 0) + self.length(with_reasoning=True)
        return max(self.total_tokens or 0, parts)

    def length(self, *, with_reasoning: bool) -> int:
        return self.answer_tokens + ((self.reasoning_tokens or 0) if with_reasoning else 0)


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = "stop"
    """Null means that the sample is unfinished. A server that has no such field cannot say."""


class _Completion(BaseModel):
    choice: _Choice = Field(validation_alias=AliasPath("choices", 0))
    usage: _Usage | None = None


class _Error(BaseModel):
    status: int = Field(ge=400, lt=600, validation_alias=AliasPath("error", "code"))
