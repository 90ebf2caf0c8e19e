"""Checks of what the recipe names beyond this machine. Each says what it found, or raises."""

import os

from nightschool.config.endpoint import ServedModel
from nightschool.config.settings import Settings
from nightschool.core.errors import InputError, NightschoolError, UnreachableError
from nightschool.core.workspace import Workspace

from .. import webhook
from ..dvc import remote

TIMEOUT_SECONDS = 10


def check_endpoint(settings: Settings) -> str | None:
    import httpx

    from nightschool.engines.openai.client import Key

    endpoint, teacher = settings.runtime.endpoint, settings.synthesize.teacher
    if not (settings.synthesize.enabled and isinstance(teacher, ServedModel) and endpoint.url):
        return None
    status = _status(f"{endpoint.url}/models", Key(endpoint.key_variable).headers())
    if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
        raise InputError(
            f"{endpoint.url} answered {status}. Check the key that runtime.endpoint.key_variable "
            "names."
        )
    return f"{endpoint.url} answers."


def check_vllm_server(settings: Settings) -> str | None:
    if not (settings.rl.enabled and (server := settings.runtime.vllm.server)):
        return None
    _status(f"{server}/health", {})
    return f"{server} answers."


def check_remote(workspace: Workspace) -> str | None:
    if not (name := remote.default_remote(workspace)):
        return None
    remote.probe(workspace)
    return f"{name} answers."


def check_prefect(workspace: Workspace) -> str | None:
    from ..prefect.flow import connect, without_password

    if not (url := os.environ.get("PREFECT_API_URL")):
        return None
    connect(workspace)
    return f"{without_password(url)} answers."


def check_webhook() -> str | None:
    return f"{webhook.VARIABLE} holds an address. Nothing was sent." if webhook.address() else None


def _status(url: str, headers: dict[str, str]) -> int:
    import httpx

    try:
        status = httpx.get(url, headers=headers, timeout=TIMEOUT_SECONDS).status_code
    except httpx.HTTPError as error:
        raise UnreachableError(
            f"{url} cannot be reached ({type(error).__name__}). Check the server and its address."
        ) from None
    if status >= 500:
        raise NightschoolError(f"{url} answered {status}. Check the server.")
    return status
