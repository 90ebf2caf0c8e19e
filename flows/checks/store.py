"""The check of the store of releases, which `doctor` makes and every night begins with."""

import uuid

from nightschool.core.errors import InputError
from nightschool.release.registry.registry import Registry
from nightschool.release.registry.s3_store import S3Store


def check_store(registry: Registry) -> str:
    """Try conditional writes to the store, since some stores ignore the condition."""
    store, ledger = registry.store, registry.ledger()
    probe = f".probe-{uuid.uuid4().hex}"
    try:
        atomic = store.swap(probe, None, b"1") and store.swap(probe, b"1", b"2")
        if isinstance(store, S3Store):
            atomic &= not any(store.write_if(probe, etag, b"3") for etag in (None, '"stale"'))
    finally:
        store.delete([probe])
    if not atomic:
        raise InputError(
            f"{store.address} does not honour conditional writes, so two machines could overwrite "
            "each other's champion. Upgrade it, or name another release.store."
        )
    champion = f"its champion is {ledger.champion}" if ledger.champion else "has no release yet"
    return f"{store.address} can be written to, and {champion}."
