"""What the sources hold now, so that a change to any of them makes ingest stale."""

from collections.abc import Callable
from pathlib import Path

from nightschool.config.data import HUB, DataSettings
from nightschool.sources import hub, local
from nightschool.sources.catalogue import catalogue
from nightschool.sources.origin import Origin


def fingerprint(root: Path, data: DataSettings, file_hash: Callable[[Path], str]) -> dict[str, str]:
    """Each file's content hash, S3 object's ETag and hub data set's commit, by its address."""
    return {origin.address: _version(origin, file_hash) for origin in catalogue(root, data.sources)}


def _version(origin: Origin, file_hash: Callable[[Path], str]) -> str:
    if not origin.readable:
        # Listed all the same, so that ingest runs and tells the user of it.
        return "skipped"
    if origin.address.startswith(HUB):
        return hub.commit(origin.settings)
    if origin.path is None:
        return origin.etag
    try:
        return file_hash(origin.path)
    except OSError as error:
        raise local.unreadable(origin.address, error) from None
