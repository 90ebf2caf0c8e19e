"""One try at one sample over HTTP, and what each way of failing calls for."""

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
from nightschool.engines.openai.protocol import Reply, read_reply

STRUCK = "[key]"
SHORTEST_SECRET = 8
"""Less is a placeholder such as `EMPTY` or `x`, which an honest sample may well contain."""


class Key:
    def __init__(self, variable: str | None) -> None:
        self._secret = os.environ.get(variable, "").strip() if variable else ""
        # An HTTP library that met such a header would quote it in its error.
        if variable and not re.fullmatch("[!-~]+", self._secret):
            fault = "holds a space or a character outside ASCII" if self._secret else "is not set"
            raise InputError(
                f"The environment variable {variable}, which runtime.endpoint.key_variable names, "
                f"{fault}. Set it to the endpoint's key."
            )

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._secret}"} if self._secret else {}

    def struck_from_sample(self, text: str) -> str:
        return text.replace(self._secret, STRUCK) if len(self._secret) >= SHORTEST_SECRET else text

    def struck_from_error(self, text: str) -> str:
        """Any word with a piece of the key goes, since an echo may be cut short or escaped."""
        if not self._secret:
            return text
        starts = range(max(0, len(self._secret) - SHORTEST_SECRET) + 1)
        pieces = {self._secret[start : start + SHORTEST_SECRET] for start in starts}
        return re.sub(
            r"\S+", lambda word: STRUCK if any(p in word[0] for p in pieces) else word[0], text
        )


CONNECT_SECONDS = 10
QUOTED_CHARACTERS = 300

_ABOUT_THE_PROMPT = re.compile(
    "context[ _](length|size|window)|prompt is too long|content_filter|invalid_prompt", re.I
)
_UNREADABLE_SAMPLE = "Failed to parse input at pos"
"""llama-server, of a sample that is not UTF-8. The same seed would draw it again at every try."""


@dataclass(frozen=True)
class Fault:
    kind: Literal["passing", "throttled", "refused", "lasting"]
    """`refused` is about this request alone, and `lasting` would befall every other one."""
    what: str
    """Completes "The endpoint…", and is safe to print."""
    cure: str = "Check the server and runtime.endpoint.url, or raise runtime.endpoint.retries."
    wait: float = 0
    """The seconds that the server asked to be left alone for."""
    cost: int | None = 0
    """None if the server may have done the work, and billed it."""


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
        """A fault is returned and not raised, so that no traceback quotes what the server said."""
        try:
            # httpx's own timeout starts anew with each byte, and some gateways send a trickle.
            async with asyncio.timeout(self._timeout):
                response = await self._http.post(self._url, json=body)
        except TimeoutError:
            cure = "Raise runtime.endpoint.timeout, or lower runtime.endpoint.concurrency."
            return Fault("passing", f"gave no answer in {self._timeout:g} s", cure, cost=None)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            return Fault("passing", f"could not be reached ({self._quote(repr(error))})")
        except httpx.RequestError as error:
            return Fault("passing", f"broke off its answer ({self._quote(repr(error))})", cost=None)
        return self._reply(response) if response.is_success else self._fault(response)

    def _reply(self, response: httpx.Response) -> Reply | Fault:
        try:
            reply = read_reply(response.content)
        except ValueError:
            return Fault("passing", f"sent no completion ({self._quote(response.text)})", cost=None)
        text = self._key.struck_from_sample(reply.sample.text)
        return Reply(replace(reply.sample, text=text), reply.cost)

    def _fault(self, response: httpx.Response) -> Fault:
        status, wait = response.status_code, retry_after(response.headers, time.time())
        what = f"answered {status} ({self._quote(response.text)})"
        if status == 429:
            cure = "Check the account's quota, or lower runtime.endpoint.concurrency."
            return Fault("throttled", what, cure, wait)
        if status == 500 and _UNREADABLE_SAMPLE in response.text:
            return Fault("refused", what, cost=None)
        if status in (408, 409) or status >= 500:
            # A gateway that tires of waiting does not stop the model behind it.
            return Fault("passing", what, wait=wait, cost=None if status in (504, 524) else 0)
        if status == 413 or (status in (400, 422) and _ABOUT_THE_PROMPT.search(response.text)):
            return Fault("refused", what)
        if status in (401, 402, 403):
            cure = "Check the account, and the key that runtime.endpoint.key_variable names."
        elif status in (400, 422):
            cure = "Check synthesize.teacher, and runtime.endpoint.max_tokens_field."
        else:
            cure = "Check runtime.endpoint.url, which mostly ends in /v1, and the model's name."
        return Fault("lasting", what, cure)

    def _quote(self, text: str) -> str:
        struck = self._key.struck_from_error(text[: 20 * QUOTED_CHARACTERS])
        return excerpt(struck, QUOTED_CHARACTERS) or "nothing more"


def retry_after(headers: Mapping[str, str], now: float) -> float:
    """The seconds to wait, which the header gives as a number or as a date. Otherwise 0."""
    value = headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    with suppress(OverflowError, ValueError):
        if date := parsedate_tz(value):
            return max(0, mktime_tz(date) - now)
    return 0
