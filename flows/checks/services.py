"""Checks of what the recipe names beyond this machine. Each says what it found, or raises."""

import os

from nightschool.config.endpoint import ServedModel
from nightschool.config.judge import require_url
from nightschool.config.settings import Settings
from nightschool.core.errors import NightschoolError, UnreachableError
from nightschool.core.workspace import Workspace
from nightschool.types.sampling import Sampling

from .. import webhook
from ..dvc import remote
from ..prefect.cron import next_nights
from ..webhook_bodies import service
from .doubt import DoubtError

TIMEOUT_SECONDS = 10


def check_endpoint(settings: Settings) -> str | None:
    """Ask each served model for a token. A list of models would not show that it can be asked."""
    if not (uses := _served_models(settings)):
        return None
    from nightschool.engines.openai.probe import probe

    endpoint = settings.runtime.endpoint
    for role, served, _, _ in uses:
        require_url(role, served, endpoint)
    if endpoint.token_budget == 0:
        raise DoubtError("Nothing was asked, since runtime.endpoint.token_budget is 0.")
    found, kinds = [], set()
    for role, served, system, sampling in uses:
        if fault := probe(served, endpoint, system, sampling):
            found.append(
                f"Asked for the {role} {served.model}, {endpoint.url} {fault.what}. {fault.cure}"
            )
            kinds.add(fault.kind)
        else:
            found.append(f"The {role} {served.model} answers at {endpoint.url}.")
    message = " ".join(dict.fromkeys(found))
    if kinds:
        raise (DoubtError if kinds == {"throttled"} else NightschoolError)(message)
    return message


def _served_models(settings: Settings) -> list[tuple[str, ServedModel, str, Sampling]]:
    """The role of each served model, with the system prompt and the sampling that it is sent."""
    uses, synthesize = [], settings.synthesize
    if synthesize.enabled and isinstance(synthesize.teacher, ServedModel):
        sampling = Sampling(synthesize.max_tokens, synthesize.temperature, synthesize.top_p)
        uses.append(("teacher", synthesize.teacher, settings.prompt.system, sampling))
    for source in settings.data.sources:
        teacher, judge = source.teacher, source.judge
        if teacher and isinstance(teacher.model, ServedModel):
            sampling = Sampling(teacher.max_tokens, teacher.temperature, teacher.top_p)
            uses.append(("teacher", teacher.model, teacher.system or "", sampling))
        if isinstance(judge.model, ServedModel):
            uses.append(("judge", judge.model, "", Sampling(judge.max_tokens, temperature=0.0)))
    return [use for place, use in enumerate(uses) if use not in uses[:place]]


def check_vllm_server(settings: Settings) -> str | None:
    if not (settings.rl.enabled and (server := settings.runtime.vllm.server)):
        return None
    _check_health(f"{server}/health")
    return f"{server} answers."


def check_remote(workspace: Workspace) -> str | None:
    if not (name := remote.default_remote(workspace)):
        return None
    remote.probe(workspace)
    return f"{name} answers."


def check_prefect(workspace: Workspace) -> str | None:
    from ..prefect.connection import connected, without_password

    if not (url := os.environ.get("PREFECT_API_URL")):
        return None
    with connected(workspace):
        return f"{without_password(url)} answers."


def check_schedule(settings: Settings) -> str | None:
    nightly = settings.nightly
    if not nightly.model_fields_set & {"cron", "timezone"}:
        return None
    (night,) = next_nights(nightly)
    return f"The next night would be {night:%a %Y-%m-%d %H:%M}, in {nightly.timezone}."


def check_webhook() -> str | None:
    if not (url := webhook.address()):
        return None
    whose = f" of {name}" if (name := service(url)) else ""
    return f"{webhook.VARIABLE} holds an address{whose}. Nothing was sent."


def _check_health(url: str) -> None:
    import httpx

    try:
        status = httpx.get(url, timeout=TIMEOUT_SECONDS).status_code
    except httpx.HTTPError as error:
        raise UnreachableError(
            f"{url} cannot be reached ({type(error).__name__}). Check the server and its address."
        ) from None
    if status >= 500:
        raise NightschoolError(f"{url} answered {status}. Check the server.")
