"""Models on the Hugging Face hub, each held to the revision that models.lock records."""

import re
from pathlib import Path

from nightschool.core.errors import InputError, NightschoolError, UnreachableError
from nightschool.core.records import read_record, write_record

TIMEOUT_SECONDS = 20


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

    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.LocalEntryNotFoundError:
        if _known_to_be_absent(repository, revision, file):
            return None
        raise _unreachable(repository) from None
    except errors.HfHubHTTPError as error:
        raise _refused(repository, error.response.status_code) from None


def _known_to_be_absent(repository: str, revision: str, file: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    def cached(name: str) -> object:
        return try_to_load_from_cache(repository, name, revision=revision)

    # `hf download` does not record which files a model lacks. If the weights are cached, the
    # download is taken to be complete.
    weights = ("model.safetensors", "model.safetensors.index.json")
    return cached(file) is not None or any(isinstance(cached(name), str) for name in weights)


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
    if status == 429 or status >= 500:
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
        f"The model {name} is neither a folder here nor downloaded, and the Hugging Face hub "
        "cannot be reached. Check the name, the network and HF_HUB_OFFLINE."
    )
