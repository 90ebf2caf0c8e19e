"""Data sets on the Hugging Face hub. Its libraries are imported only when a source needs them."""

import re
from typing import Any

from nightschool.config.data import HUB, Source
from nightschool.core.errors import InputError, UnreachableError
from nightschool.core.text import excerpt
from nightschool.data.sources.origin import Origin

TIMEOUT_SECONDS = 20


def find(source: Source) -> Origin:
    parts = (_repository(source), source.config, _split(source))
    revision = f"@{source.revision}" if source.revision else ""
    return Origin(HUB + "/".join(filter(None, parts)) + revision, source, named=True)


def possible_names(source: Source) -> list[str]:
    name = _repository(source).rpartition("/")[2]
    return [name, f"{name}-{_split(source)}", f"{name}-{source.config}-{_split(source)}"]


def commit(source: Source) -> str:
    """The commit that the source's revision points to. A full hash needs no network."""
    if source.revision and re.fullmatch("[0-9a-f]{40}", source.revision):
        return source.revision

    from huggingface_hub import HfApi, errors

    try:
        info = HfApi().dataset_info(
            _repository(source), revision=source.revision, timeout=TIMEOUT_SECONDS
        )
    except errors.RevisionNotFoundError:
        raise InputError(f"{source.path} has no revision {source.revision}. Correct it.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"The hub shows no data set {source.path}. Write it as hf://owner/name, "
            "and set HF_TOKEN if it is private or gated."
        ) from None
    except Exception as error:  # The hub's client passes on its HTTP library's own errors.
        raise UnreachableError(
            f"The hub cannot be asked about {source.path}: {_gist(error)}. Check the network and "
            "HF_ENDPOINT. To work offline from the cache, set revision to a full commit hash."
        ) from None
    return str(info.sha)


def load(source: Source) -> Any:
    """The source's split, as a `datasets.Dataset`."""
    import datasets

    revision = commit(source)
    try:
        dataset = datasets.load_dataset(
            _repository(source), source.config, split=_split(source), revision=revision
        )
    except Exception as error:  # Its errors share no base class.
        raise InputError(
            f"{source.path} cannot be loaded: {_gist(error)}. "
            "Check the source's config, split and revision, and HF_TOKEN if it is gated."
        ) from None
    # When the hub fails, `datasets` falls back on whichever commit it cached last.
    if not all(revision in file["filename"] for file in dataset.cache_files):
        raise UnreachableError(
            f"{source.path} cannot be fetched at commit {revision}, and the cache holds another. "
            "Check the network, and run again."
        )
    return dataset


def _repository(source: Source) -> str:
    return source.path.removeprefix(HUB).removeprefix("datasets/").strip("/")


def _split(source: Source) -> str:
    return source.split or "train"


def _gist(error: Exception) -> str:
    return excerpt(str(error), 400).rstrip(".") or type(error).__name__
