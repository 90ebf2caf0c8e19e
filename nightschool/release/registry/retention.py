"""Which releases `gc` keeps, and which files of the store it may delete."""

from datetime import UTC, datetime, timedelta

from nightschool.release.registry.download import MANIFEST, START
from nightschool.release.registry.ledger import RELEASE_ID, Ledger
from nightschool.release.registry.registry import Registry

UPLOAD_TIME = timedelta(days=1)
"""How long an upload may take. Older files without a manifest count as abandoned."""


def expendable(registry: Registry, keep: int) -> dict[str, int]:
    """The files that `gc` may delete, with their sizes: those of old or abandoned releases.

    Manifests come first, so that a partly deleted release never looks whole. Nothing may go while
    the champion is unknown or damaged, since an earlier release may have to take its place.
    """
    files, ledger = registry.store.files(), registry.checked_ledger()
    wanted = kept(ledger, keep) | registry.unlisted(ledger)
    if ledger.champion:  # A night without new problems starts where the champion did.
        wanted.update(registry.manifest(ledger.champion).get(START, {}).get("ancestors", [])[-1:])
    known = {entry.id for entry in ledger.releases}
    old = datetime.now(UTC) - UPLOAD_TIME
    sizes = {}
    for key in sorted(files, key=lambda key: not key.endswith(f"/{MANIFEST}")):
        release = key.partition("/")[0]
        # A whole release that the ledger lacks is kept, in case the ledger is an old copy.
        abandoned = f"{release}/{MANIFEST}" not in files and files[key].modified < old
        unwanted = release not in wanted and (release in known or abandoned)
        if unwanted and RELEASE_ID.fullmatch(release):
            sizes[key] = files[key].size
    return sizes


def kept(ledger: Ledger, keep: int) -> set[str]:
    """The ids of the releases that `gc` keeps.

    They are the last `keep` releases, the last `keep` that were not rolled back, and the
    `most_accurate` release of each, which the gate needs after a rollback.
    """
    standing = [entry for entry in ledger.releases if not entry.rolled_back]
    entries = [*standing[-keep:], *ledger.releases[-keep:]]
    return {name for entry in entries for name in (entry.id, entry.most_accurate)}
