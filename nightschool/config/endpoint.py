"""The settings of a model behind an OpenAI-compatible endpoint, and of the connection to it."""

import re
from datetime import date
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from nightschool.config.base import Section

_RESERVED = ("model", "messages", "n", "stream", "max_tokens", "max_completion_tokens")


class ServedModel(Section):
    """A model behind an OpenAI-compatible endpoint. Its fields key the sample cache."""

    model: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    """The name by which the server at `runtime.endpoint.url` knows the model."""
    revision: str = ""
    """Any text, which is never sent. Change it when the weights behind the name change, since
    Nightschool cannot tell and would reuse the old samples. A date needs quotes."""
    extra: dict[str, JsonValue] = {}
    """Further fields to send in each request. Giving `temperature`, `top_p` or `seed` the value
    `null` leaves that field out."""

    @model_validator(mode="before")
    @classmethod
    def _only_what_is_pinned(cls, values: object) -> object:
        if isinstance(values, dict) and (
            misplaced := [name for name in EndpointSettings.model_fields if name in values]
        ):
            raise ValueError(f"move {', '.join(misplaced)} to runtime.endpoint")
        return values

    @field_validator("revision", mode="before")
    @classmethod
    def _as_text(cls, revision: object) -> object:
        if isinstance(revision, date):
            raise ValueError("put the date in quotes, since DVC cannot read it without them")
        return str(revision) if isinstance(revision, int) else revision

    @field_validator("extra")
    @classmethod
    def _not_reserved(cls, extra: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if reserved := [name for name in _RESERVED if name in extra]:
            raise ValueError(f"leave out {', '.join(reserved)}, which Nightschool decides")
        return extra


class EndpointSettings(Section):
    """How to reach the endpoint. No error repeats a value, which could be a misplaced API key."""

    url: str | None = None
    """The base URL of the API, such as `http://localhost:8000/v1`, without a password or a query. A
    served teacher or judge needs it."""
    key_variable: str | None = None
    """The name of the environment variable that holds the API key, which is sent as a bearer token.
    With `null`, no key is sent."""
    concurrency: PositiveInt = 8
    """The most requests in flight at once."""
    timeout: PositiveFloat = 600
    """The seconds that one request may take, its wait in the server's queue included."""
    retries: NonNegativeInt = 6
    """How many more times a sample is requested after a temporary failure."""
    max_refused: Annotated[float, Field(ge=0, le=1)] = 0.2
    """The greatest share of a stage's samples that each served model may refuse, as for a flagged
    or overlong prompt. They are skipped, and one more fails the stage. Fewer than 50 samples count
    as 50."""
    token_budget: NonNegativeInt | None = None
    """The most tokens, of prompts and samples together, that one run of a stage may spend on each
    served model. With `null` there is no limit."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """The name under which a request gives its token limit. Some servers accept only
    `max_completion_tokens`."""

    @field_validator("url")
    @classmethod
    def _base_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if re.search("[@?#]", url):
            raise ValueError("leave out any password or query, and give the key by key_variable")
        if not _is_http(url):
            raise ValueError("give the API's base, such as http://localhost:8000/v1")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("key_variable")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch("[A-Z_][A-Z0-9_]*", name):
            raise ValueError("name an environment variable in capitals, and never the key itself")
        return name


def _is_http(url: str) -> bool:
    try:
        return bool(re.fullmatch(r"https?://[^\s/:]\S*", url)) and urlsplit(url).port != 0
    except ValueError:
        return False
