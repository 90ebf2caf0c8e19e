"""A teacher behind an OpenAI-compatible endpoint: what it is, and apart from that, how to ask."""

import re
from datetime import date
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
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
    """All that shapes the samples. It is pinned, and keys the sample cache."""

    model: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    revision: str = ""
    """Any text. A server cannot be asked whether its weights have changed, so the user says so."""
    extra: dict[str, JsonValue] = {}
    """Further fields of each request. A null takes one of ours out."""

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
    """No message about these repeats a value, which may be a key put in the wrong place."""

    url: str | None = None
    key_variable: str | None = None
    concurrency: PositiveInt = 8
    timeout: PositiveFloat = 600
    retries: NonNegativeInt = 6
    token_budget: NonNegativeInt | None = None
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"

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
