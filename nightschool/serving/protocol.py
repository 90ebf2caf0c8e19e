"""OpenAI's chat completions API: what a request may hold, and the shape of an error."""

import json
import secrets
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from nightschool.core.images import UnusableImage
from nightschool.core.text import excerpt
from nightschool.serving.images import MOST_IN_A_REQUEST, RecentImages
from nightschool.types.message import Image, Message, Role
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sampling

MOST_CHOICES = 128

COLDEST = 1e-5
"""A lower temperature is greedy, since dividing logits by it could overflow."""

_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key")
"""Parameters that only label a request, and ask nothing of its reply."""

_NEUTRAL: dict[str, list[object]] = {
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "tools": [[]],
    "tool_choice": ["auto"],
    "parallel_tool_calls": [True],
    "store": [False],
    "service_tier": ["auto", "default"],
    "include_obfuscation": [False],
    "tool_calls": [[]],
    "annotations": [[]],
}
"""Parameters that are not supported, with the values at which they ask for nothing."""


class ApiError(Exception):
    """A request's failure, as its client is told it."""

    def __init__(
        self, status: int, message: str, *, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    def body(self) -> dict[str, Any]:
        kinds = {401: "authentication_error", 429: "rate_limit_error"}
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = kinds.get(self.status, usual)
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }


def _given(fields: object) -> object:
    """An object without the fields that ask for nothing, as many clients send them."""
    if not isinstance(fields, dict):
        return fields
    return {
        name: value
        for name, value in fields.items()
        if value is not None and name not in _LABELS and value not in _NEUTRAL.get(name, ())
    }


class ImageUrl(NamedTuple):
    url: str


def _parts(content: object) -> object:
    """The texts and the images, with neighbouring texts joined."""
    if not isinstance(content, list):
        if not isinstance(content, str):
            raise ValueError("Input should be a valid string")
        return [content]
    parts: list[str | ImageUrl] = []
    for part in content:
        match part:
            case {"type": "text", "text": str(text)}:
                goes_on = parts and isinstance(parts[-1], str)
                parts.append(f"{parts.pop()}\n{text}" if goes_on else text)
            case {"type": "image_url", "image_url": {"url": str(url)}}:
                parts.append(ImageUrl(url))
            case _:
                raise ValueError(
                    'only parts like {"type": "text", "text": "..."} and {"type": "image_url", '
                    '"image_url": {"url": "data:..."}} are supported'
                )
    return parts or [""]


def _listed(stop: object) -> object:
    return [stop] if isinstance(stop, str) else stop


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)


class ChatMessage(_Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[Any], BeforeValidator(_parts)]

    def as_message(self, images: RecentImages | None, number: int) -> Message:
        role: Role = "system" if self.role == "developer" else self.role
        if not any(isinstance(part, ImageUrl) for part in self.content):
            return Message(role, self.content[0])
        param = f"messages.{number}.content"
        if not images or role != "user":
            fault = (
                "Only a user's message may have images" if images else "The model reads no images"
            )
            raise ApiError(400, f"{fault}. Send only text there.", param=param)
        try:
            parts = [p if isinstance(p, str) else Image(images.put(p.url)) for p in self.content]
        except UnusableImage as fault:
            raise ApiError(400, f"An image {fault}.", param=param) from None
        return Message.of(role, parts)


class StreamOptions(_Strict):
    include_usage: bool = False


class CompletionRequest(_Strict):
    model: str = ""
    messages: list[Annotated[ChatMessage, BeforeValidator(_given)]] = Field(
        min_length=1, max_length=2048
    )
    stream: bool = False
    stream_options: Annotated[StreamOptions, BeforeValidator(_given)] = StreamOptions()
    max_tokens: int | None = Field(default=None, gt=0)
    max_completion_tokens: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float = Field(default=1.0, ge=0, le=1)
    seed: int | None = None
    n: int = Field(default=1, gt=0, le=MOST_CHOICES)
    stop: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=256)]],
        Field(max_length=16),
        BeforeValidator(_listed),
    ] = []
    _problem: Problem | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """Raises ApiError, naming the parameter at fault."""
        try:
            fields = from_json(body, allow_inf_nan=False)
        except ValueError as error:
            raise ApiError(400, f"The body is not valid JSON: {error}.") from None
        if not isinstance(fields, dict):
            raise ApiError(400, 'The body must be a JSON object, such as {"messages": [...]}.')
        try:
            request = cls.model_validate(_given(fields))
        except ValidationError as error:
            raise _refusal(error) from None
        if request.messages[-1].role != "user":
            raise ApiError(400, "The last message must be the user's.", param="messages")
        if len({request.max_tokens, request.max_completion_tokens} - {None}) > 1:
            message = "max_tokens and max_completion_tokens differ. Give only one of them."
            raise ApiError(400, message, param="max_tokens")
        return request

    @property
    def limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def problem(self, images: RecentImages | None = None) -> Problem:
        """The first call stores the images, which takes a while. Raises ApiError for a bad one."""
        if self._problem is None:
            shown = sum(not isinstance(p, str) for each in self.messages for p in each.content)
            if shown > MOST_IN_A_REQUEST:
                fault = f"A request may have {MOST_IN_A_REQUEST} images, and this has {shown}."
                raise ApiError(400, fault, param="messages")
            *history, last = (each.as_message(images, n) for n, each in enumerate(self.messages))
            self._problem = Problem(last.content, "", history=tuple(history), images=last.images)
        return self._problem

    def sampling(self, default_limit: int) -> Sampling:
        """Greedy, as in evaluation, unless the request gives a setting that needs randomness."""
        temperature = self.temperature
        if temperature is None:
            temperature = 1.0 if self.n > 1 or self.top_p < 1 else 0.0
        if temperature < COLDEST or self.top_p < COLDEST:
            temperature = 0.0
        seed = secrets.randbits(63) if self.seed is None else self.seed
        return Sampling(self.limit or default_limit, temperature, self.top_p, seed).effective()


def _refusal(error: ValidationError) -> ApiError:
    fault = error.errors()[0]
    param = excerpt(".".join(map(str, fault["loc"])))
    if fault["type"] != "extra_forbidden":
        cause = fault["msg"].removeprefix("Value error, ")
        return ApiError(400, f"{param}: {cause}.", param=param)
    neutral = _NEUTRAL.get(str(fault["loc"][-1]))
    cure = f"Leave it out, or send {json.dumps(neutral[0])}." if neutral else "Leave it out."
    message = f"{param} is not supported. {cure}"
    return ApiError(400, message, code="unsupported_parameter", param=param)
