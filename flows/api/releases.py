"""The work of the commands that act on a store of releases."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nightschool.core.console import console
from nightschool.core.workspace import GGUF, Workspace

from .results import Pulled, Releases

if TYPE_CHECKING:
    from nightschool.release.registry.ledger import Entry, Ledger
    from nightschool.release.registry.registry import Registry

Store = Workspace | str
"""A workspace, for its `release.store`, or the address of a store."""


def list_releases(store: Store, repair: bool) -> Releases:
    from nightschool.release.registry.repair import repair as repaired

    registry = _registry(store)
    for note in repaired(registry) if repair else ():
        console.print(note)
    ledger = registry.checked_ledger()
    listed = [_describe(ledger, *each) for each in registry.manifests(ledger)][::-1]
    return Releases(champion=ledger.champion, releases=listed, decision=registry.latest_decision())


def roll_back(store: Store, release: str | None, load: bool) -> str:
    """Make an earlier release the champion, and return its id."""
    from nightschool.config.runtime import RuntimeSettings
    from nightschool.release.trial import TrialError, try_release

    registry = _registry(store)

    def check(manifest: Mapping[str, Any]) -> dict[str, Any]:
        runtime = RuntimeSettings(engine="torch", batch_size=1)
        # Nightschool 0.1 wrote no `tried`, and its releases are rolled back to without loading.
        is_due = load and "tried" in manifest
        try:
            return try_release(registry.store, manifest, runtime) if is_due else {}
        except (TrialError, OSError) as error:  # The temporary folder may be too small.
            raise TrialError(f"{error}\nIf only this machine is at fault, add --no-load.") from None

    return registry.champion(registry.rollback(release, check))


def pull_release(store: Store, release: str | None, folder: Path) -> Pulled:
    registry = _registry(store)
    if release is None:
        release = registry.champion(registry.checked_ledger())
    return Pulled(release=release, files=list(registry.pull(release, folder)["files"]))


def _describe(ledger: "Ledger", entry: "Entry", manifest: Mapping[str, Any]) -> dict[str, Any]:
    state = "rolled back" if entry.rolled_back else "earlier"
    # Older releases may have a GGUF file of which their manifests say nothing.
    unknown = {"gate": None, "test": None} if GGUF in manifest["files"] else None
    return (
        {"id": entry.id, "state": "champion" if entry.id == ledger.champion else state}
        | {key: manifest[key] for key in ("created", "why", "gate", "test")}
        | {"gguf": manifest.get("gguf", unknown), "tried": manifest.get("tried", {})}
    )


def _registry(store: Store) -> "Registry":
    from nightschool.config.settings import read_section
    from nightschool.release.registry.registry import Registry, open_store

    if isinstance(store, str):
        return Registry(open_store(store, Path.cwd()))
    return Registry(open_store(read_section(store.params, "release").release.store, store.root))
