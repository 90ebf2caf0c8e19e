"""Data sets on the Hugging Face hub. Its libraries are imported only when a source needs them."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from nightschool.config.stages.data import HUB, Source
from nightschool.core.errors import InputError, UnreachableError
from nightschool.core.hashing import digest
from nightschool.core.text import excerpt
from nightschool.data.sources.origin import Origin
from nightschool.models.hub import failed_requests, is_outage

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
    """The source's split, as a `datasets.Dataset`. The files of other splits are not downloaded."""
    from huggingface_hub import is_offline_mode

    revision = commit(source)
    with failed_requests() as failed:
        try:
            dataset = _dataset(source, revision, failed)
        except Exception as error:  # Its errors share no base class.
            if failed or (is_outage(error) and not is_offline_mode()):
                what = next(iter(failed.values()), _gist(error))
                raise UnreachableError(
                    f"The hub failed to send {source.path}: {what}. Try again later."
                ) from None
            raise InputError(
                f"{source.path} cannot be loaded: {_gist(error)}. "
                "Check the source's config, split and revision, and HF_TOKEN if it is gated."
            ) from None
    # Without the hub, `datasets` falls back on whichever commit it cached last.
    if not all(revision in file["filename"] for file in dataset.cache_files):
        raise UnreachableError(
            f"{source.path} cannot be fetched at commit {revision}, and the cache holds another. "
            "Check the network, and run again."
        )
    return dataset


def _dataset(source: Source, revision: str, failed: Collection[str]) -> Any:
    import datasets
    from huggingface_hub import is_offline_mode

    repository, split = _repository(source), _split(source)
    # `datasets` takes a prepared data set to have every split, so each choice has its own cache.
    name = digest(repository, source.config, split, revision)[:24]
    cache = Path(datasets.config.HF_DATASETS_CACHE, "nightschool", name)
    if is_offline_mode() and not any(cache.rglob("dataset_info.json")):
        # The usual cache may hold the whole data set.
        return datasets.load_dataset(repository, source.config, split=split, revision=revision)
    builder = datasets.load_dataset_builder(
        repository, source.config, revision=revision, cache_dir=str(cache)
    )
    if builder.config.data_files:  # A builder that has fallen back on the cache has none.
        if failed:
            raise ConnectionError("its files or its class labels may be incomplete")
        _keep_only(builder, split)
    builder.download_and_prepare()
    return builder.as_dataset(split)


def _keep_only(builder: Any, split: str) -> None:
    """Take from a builder the splits that `split`, such as `train[:10%]+test`, does not name."""
    files = builder.config.data_files
    wanted = {part.partition("[")[0].strip() for part in split.split("+")}
    if wanted == {"all"}:
        return
    if unknown := wanted - set(files):
        raise ValueError(f"it has no split {min(unknown)}, only {[*map(str, files)]}")
    for other in set(files) - wanted:
        del files[other]
        (builder.info.splits or {}).pop(other, None)
    builder.info.size_in_bytes = None  # The disk need not have room for them all.


def _repository(source: Source) -> str:
    return source.path.removeprefix(HUB).removeprefix("datasets/").strip("/")


def _split(source: Source) -> str:
    return source.split or "train"


def _gist(error: Exception) -> str:
    return excerpt(str(error), 400).rstrip(".") or type(error).__name__
