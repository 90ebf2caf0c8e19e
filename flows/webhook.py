"""Telling the user how a night ended. The address is a secret, and is never printed."""

import os
import re
import time
from collections.abc import Sequence

from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace

from .webhook_bodies import webhook_body

VARIABLE = "NIGHTSCHOOL_WEBHOOK_URL"
PAUSES_SECONDS = (0, 1, 4)
TIMEOUT_SECONDS = 10


def address() -> str | None:
    url = os.environ.get(VARIABLE, "").strip()
    if url and not re.fullmatch(r"https?://[!-~]+", url):
        raise InputError(f"{VARIABLE} holds no http or https address. Correct it, or unset it.")
    return url or None


def notify(
    workspace: Workspace,
    decision: str,
    why: str,
    champion: str | None = None,
    warnings: Sequence[str] = (),
) -> None:
    """Post a night's outcome to the webhook, if one is set. One that is down fails nothing."""
    import httpx

    if not (url := os.environ.get(VARIABLE, "").strip()):
        return
    name, why, *warnings = map(_encodable, (workspace.root.name, why, *warnings))
    fields = {
        "workspace": name,
        "decision": decision,
        "why": why,
        "champion": champion,
        "warnings": warnings,
    }
    message = webhook_body(url, " ".join([f"{name}: {decision}.", why, *warnings]), fields)
    for pause in PAUSES_SECONDS:
        time.sleep(pause)
        try:
            response = httpx.post(url, json=message, timeout=TIMEOUT_SECONDS)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            fault = type(error).__name__
            continue
        if response.is_success:
            return
        fault = f"status {response.status_code}"
        if response.status_code < 500 and response.status_code != 429:
            break
    console.print(f"warning: the webhook at {VARIABLE} did not take the outcome ({fault}).")


def _encodable(text: str) -> str:
    """`text` with escapes for the bytes of a file's name that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
