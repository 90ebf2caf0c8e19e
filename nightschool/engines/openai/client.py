"""The HTTP client for an OpenAI-compatible endpoint, with its API key and its kinds of failure.

The key is redacted from samples and error messages. The openai library is not used, because it
sends the key and ids in the OPENAI_* variables to any endpoint.
"""

import asyncio
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from typing import Literal

import httpx

from nightschool.config.endpoint import EndpointSettings
from nightschool.core.errors import InputError
from nightschool.core.text import excerpt
from nightschool.engines.openai.protocol import Reply, read_error_status, read_reply

REDACTED = "[key]"
SHORTEST_SECRET = 8
"""A shorter key is a placeholder such as `EMPTY`, and is not redacted from samples."""

CONNECT_SECONDS = 10
QUOTED_CHARACTERS = 300

_ABOUT_THE_SAMPLE = re.compile(
    "model output limit was reached"  # OpenAI's 400, where reasoning took all of max_tokens.
    "|Failed to parse input at pos|output that does not match the expected"  # llama-server's 500.
)
"""Errors for a sample that was drawn and cannot be delivered. A retry would draw the same one."""


class Key:
    """The endpoint's API key, read from the environment variable that the settings name."""

    def __init__(self, variable: str | None) -> None:
        self._secret = os.environ.get(variable, "").strip() if variable else ""
        # httpx would reject such a header with an error that quotes the key.
        if variable and not re.fullmatch("[!-~]+", self._secret):
            fault = "holds a space or a character outside ASCII" if self._secret else "is not set"
            raise InputError(
                f"The environment variable {variable}, which runtime.endpoint.key_variable names, "
                f"{fault}. Set it to the endpoint's key."
            )

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._secret}"} if self._secret else {}

    def redact_sample(self, text: str) -> str:
        return (
            text.replace(self._secret, REDACTED) if len(self._secret) >= SHORTEST_SECRET else text
        )

    def redact_error(self, text: str) -> str:
        """Redact each word that holds part of the key, which a server may echo cut or escaped."""
        if not self._secret:
            return text
        starts = range(max(0, len(self._secret) - SHORTEST_SECRET) + 1)
        pieces = {self._secret[start : start + SHORTEST_SECRET] for start in starts}
        return re.sub(
            r"\S+", lambda word: REDACTED if any(p in word[0] for p in pieces) else word[0], text
        )


@dataclass(frozen=True)
class Fault:
    """A request that failed."""

    kind: Literal["transient", "throttled", "refused", "permanent"]
    """`transient` and `throttled` are retried, and `permanent` ends all requests. `refused` may be
    about this request's prompt or about every request, which only another request can show."""
    what: str
    """What happened, as the rest of a sentence that starts "The endpoint". It is safe to print."""
    cure: str = "Check the server and runtime.endpoint.url, or raise runtime.endpoint.retries."
    wait: float = 0
    """The seconds of the server's Retry-After header."""
    cost: int | None = 0
    """The tokens spent, or None if unknown because the server may have done the work."""
    model_ran: bool = False
    """Whether the refusal was of the model's output, so that the request itself was accepted."""
    status: int | None = None
    """The HTTP status of a transient fault, if the server sent one."""


class Client:
    def __init__(self, settings: EndpointSettings, key: Key) -> None:
        self._url = f"{settings.url}/chat/completions"
        self._timeout = settings.timeout
        self._key = key
        self._http = httpx.AsyncClient(
            headers=key.headers(),
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
            follow_redirects=False,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def ask(self, body: Mapping[str, object]) -> Reply | Fault:
        """Send one request. A failure is returned, so that no traceback quotes the server."""
        try:
            # httpx's timeout restarts at each byte, and some gateways send keep-alive bytes.
            async with asyncio.timeout(self._timeout):
                response = await self._http.post(self._url, json=body)
        except TimeoutError:
            cure = "Raise runtime.endpoint.timeout, or lower runtime.endpoint.concurrency."
            return Fault("transient", f"gave no answer in {self._timeout:g} s", cure, cost=None)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            return Fault("transient", f"could not be reached ({self._quote(repr(error))})")
        except httpx.RequestError as error:
            return Fault(
                "transient", f"broke off its answer ({self._quote(repr(error))})", cost=None
            )
        status = (
            read_error_status(response.content) if response.is_success else response.status_code
        )
        return self._fault(status, response) if status else self._reply(response)

    def _reply(self, response: httpx.Response) -> Reply | Fault:
        try:
            reply = read_reply(response.content)
        except ValueError:
            return Fault(
                "transient", f"sent no completion ({self._quote(response.text)})", cost=None
            )
        if reply.sample.finish == "refused":
            what = f"filtered a sample ({self._quote(response.text)})"
            return Fault("refused", what, "Check prompt.system.", cost=reply.cost)
        text = self._key.redact_sample(reply.sample.text)
        return Reply(replace(reply.sample, text=text), reply.cost)

    def _fault(self, status: int, response: httpx.Response) -> Fault:
        wait = retry_after(response.headers, time.time())
        what = f"answered {status} ({self._quote(response.text)})"
        if status == 429:
            cure = "Check the account's quota, or lower runtime.endpoint.concurrency."
            return Fault("throttled", what, cure, wait)
        if status in (400, 500) and _ABOUT_THE_SAMPLE.search(response.text):
            return Fault("refused", what, cost=None, model_ran=True)
        if status in (408, 409) or status >= 500:
            # After a gateway's timeout, the model behind it may still finish and be billed.
            cost = None if status in (504, 524) else 0
            return Fault("transient", what, wait=wait, cost=cost, status=status)
        if status in (401, 402, 403):
            cure = "Check the account, and the key that runtime.endpoint.key_variable names."
        elif status in (400, 413, 422):
            cure = (
                "Check the model's name, extra and max_tokens, under synthesize.teacher or the "
                "source's judge, and runtime.endpoint.max_tokens_field."
            )
        else:
            cure = "Check runtime.endpoint.url, which mostly ends in /v1, and the model's name."
        return Fault("refused" if status in (400, 403, 413, 422, 451) else "permanent", what, cure)

    def _quote(self, text: str) -> str:
        redacted = self._key.redact_error(text[: 20 * QUOTED_CHARACTERS])
        return excerpt(redacted, QUOTED_CHARACTERS) or "nothing more"


def retry_after(headers: Mapping[str, str], now: float) -> float:
    """The seconds to wait by the Retry-After header, a number or a date. 0 if there is none."""
    value = headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    with suppress(OverflowError, ValueError):
        if date := parsedate_tz(value):
            return max(0, mktime_tz(date) - now)
    return 0
