"""Files from the Hugging Face hub. Each model is held to the commit that models.lock records."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nightschool.core.errors import InputError, NightschoolError, UnreachableError
from nightschool.core.records import read_record, write_record

TIMEOUT_SECONDS = 20

_PASSING = {408, 429, *range(500, 600)}


def is_name(name: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@\S+)?", name, re.ASCII))


def locked_revision(lock: Path, name: str, *, update: bool = False) -> str:
    """The commit of `name`. The hub is asked the first time, and again only on `update`."""
    revisions: dict[str, str] = read_record(lock)["models"] if lock.exists() else {}
    if update or name not in revisions:
        revisions[name] = _latest_revision(name, cached_will_do=not update)
        write_record(lock, {"models": dict(sorted(revisions.items()))})
    return revisions[name]


def download(repository: str, revision: str, file: str) -> Path | None:
    """A file of the model, from the local cache if it is there. None if the model has none."""
    from huggingface_hub import errors, hf_hub_download

    if _known_to_be_absent(repository, revision, file):
        return None
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The hub's client passes on its HTTP libraries' own errors.
        if status := _status(error):
            raise _refused(repository, status) from None
        if is_outage(error):
            raise _unreachable(repository) from None
        raise


@contextmanager
def failed_requests() -> Iterator[Mapping[str, str]]:
    """The requests to the hub in this block whose last try met an outage, and what each met.

    `datasets` takes a file or a folder that the hub fails to send for one that does not exist.
    """
    from huggingface_hub import get_session

    failed: dict[str, str] = {}

    def sent(request: Any) -> None:
        failed[f"{request.method} {request.url}"] = "it did not answer"

    def answered(response: Any) -> None:
        key = f"{response.request.method} {response.request.url}"
        failed[key] = f"it answered {response.status_code}"
        if response.status_code not in _PASSING:
            del failed[key]

    hooks = get_session().event_hooks
    hooks["request"].append(sent)
    hooks["response"].append(answered)
    try:
        yield failed
    finally:
        hooks["request"].remove(sent)
        hooks["response"].remove(answered)


def is_outage(error: BaseException) -> bool:
    """Whether an error of the hub's client, or of a library that uses it, may be gone later."""
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

    if status := _status(error):
        return status in _PASSING
    kinds = httpx.TransportError, ConnectionError, TimeoutError, errors.LocalEntryNotFoundError
    return any(isinstance(each, kinds) for each in _with_causes(error))


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error, which libraries often wrap in errors of their own."""
    from huggingface_hub.errors import HfHubHTTPError

    answered = (each for each in _with_causes(error) if isinstance(each, HfHubHTTPError))
    return next((each.response.status_code for each in answered), None)


def _with_causes(error: BaseException) -> list[BaseException]:
    return [error, *(_with_causes(error.__cause__) if error.__cause__ else [])]


def _known_to_be_absent(repository: str, revision: str, file: str) -> bool:
    from huggingface_hub import (
        errors,
        get_cached_repo_tree,
        is_offline_mode,
        try_to_load_from_cache,
    )

    def cached(name: str) -> object:
        """Its path, or a mark that the hub has said there is none, or None if that is unknown."""
        return try_to_load_from_cache(repository, name, revision=revision)

    if (entry := cached(file)) is not None:
        return not isinstance(entry, str)
    with suppress(errors.CachedRepoTreeNotFoundError):  # `hf download` leaves a list of all files.
        return file not in {
            each.path for each in get_cached_repo_tree(repository, revision=revision)
        }
    # Offline there is no way to know, so a download that has the weights is taken to be complete.
    weights = ("model.safetensors", "model.safetensors.index.json")
    return is_offline_mode() and any(isinstance(cached(name), str) for name in weights)


def _latest_revision(name: str, *, cached_will_do: bool) -> str:
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

    repository, _, branch = name.partition("@")
    try:
        url = hf_hub_url(repository, "config.json", revision=branch or None)
        if commit := get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS).commit_hash:
            return commit
    except errors.HFValidationError:
        raise _refused(name, 404) from None
    except errors.HfHubHTTPError as error:
        raise _refused(name, error.response.status_code) from None
    except (httpx.TransportError, OSError):
        cached = try_to_load_from_cache(repository, "config.json", revision=branch or None)
        if cached_will_do and isinstance(cached, str):
            return Path(cached).parent.name
    raise _unreachable(name)


def _refused(name: str, status: int) -> NightschoolError:
    if status in _PASSING:
        return UnreachableError(
            f"The hub answered {status} when asked for {name}. Try again later."
        )
    return InputError(
        f"The model {name} is not a folder here, and the Hugging Face hub has none by that name "
        f"that you may read (it answered {status}). Check the name, or set HF_TOKEN if the model "
        "is private or gated."
    )


def _unreachable(name: str) -> NightschoolError:
    from huggingface_hub import is_offline_mode

    return (InputError if is_offline_mode() else UnreachableError)(
        f"The model {name} is not a folder here, is not wholly downloaded, and the Hugging Face "
        "hub cannot be reached. Check the name, the network and HF_HUB_OFFLINE. Set that to 1 to "
        "use a download as it is."
    )
