"""The check of the store of releases, which `doctor` makes and every night begins with."""

import uuid
from contextlib import suppress

from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.s3 import DeniedError
from nightschool.release.registry.registry import Registry
from nightschool.release.registry.s3_store import S3Store
from nightschool.release.registry.store import Store

from .doubt import DoubtError


def check_store(registry: Registry, *, single_writer: bool = False) -> str:
    """Check the champion, and try each operation that a night needs.

    Raises DoubtError if only deleting is denied, since a night can publish without that.
    """
    store, ledger = registry.store, registry.checked_ledger()
    probe = f".probe-{uuid.uuid4().hex}"
    try:
        _try_writing(store, probe, single_writer)
    except NightschoolError:
        with suppress(NightschoolError):
            store.delete([probe])
        raise
    try:
        store.delete([probe])
    except DeniedError as error:
        raise DoubtError(f"{error} Until then, old releases are never deleted.") from None
    champion = f"its champion is {ledger.champion}" if ledger.champion else "has no release yet"
    return f"{store.address} can be written to, and {champion}."


def _try_writing(store: Store, probe: str, single_writer: bool) -> None:
    """Try conditional writes, since some stores ignore the condition."""
    atomic = store.swap(probe, None, b"1") and store.swap(probe, b"1", b"2")
    if isinstance(store, S3Store) and not single_writer:
        atomic &= not any(store.write_if(probe, etag, b"3") for etag in (None, '"stale"'))
    if not atomic:
        raise InputError(
            f"{store.address} does not honour conditional writes (If-Match), so two machines could "
            "overwrite each other's champion. Name another release.store, or set "
            "release.single_writer=true if only one machine at a time publishes or rolls back."
        )
