"""Releases in a store.

champion.json           the ledger, and the only file that ever changes
<id>/                   a release; its manifest.json is written last and deleted first
decisions/<case>.json   every decision of the gate
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from io import BytesIO
from pathlib import Path
from typing import Any

from nightschool.core.errors import InputError, NightschoolError, TransientError
from nightschool.core.hashing import file_hash
from nightschool.core.records import parse_record, record_text
from nightschool.release.registry.download import MANIFEST, download
from nightschool.release.registry.folder_store import FolderStore
from nightschool.release.registry.ledger import RELEASE_ID, Entry, Ledger
from nightschool.release.registry.s3_store import S3Store
from nightschool.release.registry.store import Store

POINTER = "champion.json"
UPLOAD_TIME = timedelta(days=1)
"""How long an upload may take. Older files without a manifest count as abandoned."""


class LostRaceError(TransientError):
    """Somebody else changed champion.json between our reading and our writing it."""


class Registry:
    def __init__(self, store: Store) -> None:
        self.store = store

    def ledger(self) -> Ledger:
        stored = self.store.read(POINTER)
        return Ledger() if stored is None else Ledger.parse(stored, self._where(POINTER))

    def present(self, ledger: Ledger) -> list[Entry]:
        """The releases that `gc` has not removed, oldest first."""
        files = self.store.files()
        return [entry for entry in ledger.releases if f"{entry.id}/{MANIFEST}" in files]

    def most_accurate(self, ledger: Ledger) -> str | None:
        if ledger.champion is None:
            return None
        best = ledger.entry(ledger.entry(ledger.champion).most_accurate)
        return best.id if best in self.present(ledger) and not best.rolled_back else ledger.champion

    def manifest(self, release: str) -> dict[str, Any]:
        record = self._record(f"{release}/{MANIFEST}") if RELEASE_ID.fullmatch(release) else None
        if record is None:
            raise InputError(
                f"{self.store.address} has no release {release}. "
                "`nightschool releases` lists those that it has."
            )
        return record

    def decision(self, case: str, ledger: Ledger) -> dict[str, Any] | None:
        """The stored decision for a `Candidate.case`, or None.

        A promotion that never reached the ledger, as after a crash, counts as no decision.
        """
        record = self._record(f"decisions/{case}.json")
        complete = record and (record["decision"] == "rejected" or ledger.promoted(case))
        return record if complete else None

    def latest_decision(self) -> dict[str, Any] | None:
        files, ledger = self.store.files("decisions/"), self.ledger()
        keys = sorted(files, key=lambda key: files[key].modified, reverse=True)
        cases = [Path(key).stem for key in keys if key.endswith(".json")]
        return next(filter(None, (self.decision(case, ledger) for case in cases)), None)

    def record(self, case: str, decision: Mapping[str, Any]) -> dict[str, Any]:
        dated = {"at": datetime.now(UTC).isoformat(timespec="seconds"), **decision}
        self.store.write(f"decisions/{case}.json", BytesIO(record_text(dated).encode()))
        return dated

    def upload(
        self, release: str, files: Mapping[str, Path | bytes], about: Mapping[str, Any]
    ) -> None:
        if self.store.read(f"{release}/{MANIFEST}") is not None:
            raise TransientError(f"{release} is already in {self.store.address}. Run again.")
        try:
            checksums = {name: self._put(f"{release}/{name}", file) for name, file in files.items()}
            manifest = record_text({"id": release, **about, "files": checksums})
            self._put(f"{release}/{MANIFEST}", manifest.encode())
        except NightschoolError:
            self._withdraw(release)
            raise

    def promote(self, entry: Entry, seen: Ledger) -> None:
        try:
            self._move(seen.with_champion(entry))
        except LostRaceError:  # After any other error, the promotion may have been written.
            if not self.ledger().promoted(entry.case):
                self._withdraw(entry.id)
            raise

    def rollback(self, release: str | None) -> Ledger:
        """Make `release` the champion again, or by default the last one before the champion."""
        ledger = self.ledger()
        present = self.present(ledger)
        if release is None:
            before = ledger.releases[: ledger.releases.index(ledger.entry(self.champion(ledger)))]
            earlier = [entry for entry in before if entry in present and not entry.rolled_back]
            if not earlier:
                raise InputError(f"There is no release before {ledger.champion} to go back to.")
            release = earlier[-1].id
        elif release not in [entry.id for entry in present]:
            raise InputError(f"There is no release {release}. `nightschool releases` lists them.")
        elif release == ledger.champion:
            raise InputError(f"{release} is the champion already.")
        download(self.store, release, self.manifest(release), None)
        self._move(moved := ledger.back_to(release))
        return moved

    def champion(self, ledger: Ledger) -> str:
        if ledger.champion is None:
            raise InputError(
                f"{self.store.address} has no release yet. `nightschool nightly --once` makes one."
            )
        return ledger.champion

    def pull(self, release: str, folder: Path) -> dict[str, Any]:
        manifest = self.manifest(release)
        download(self.store, release, manifest, folder)
        return manifest

    def expendable(self, keep: int) -> dict[str, int]:
        """The files that `gc` may delete, with their sizes: those of old or abandoned releases.

        Manifests come first, so that a partly deleted release never looks whole.
        """
        files, ledger = self.store.files(), self.ledger()
        kept = self.kept(ledger, keep)
        known = {entry.id for entry in ledger.releases}
        old = datetime.now(UTC) - UPLOAD_TIME
        sizes = {}
        for key in sorted(files, key=lambda key: not key.endswith(f"/{MANIFEST}")):
            release = key.partition("/")[0]
            # A whole release that the ledger lacks is kept, in case the ledger was lost.
            abandoned = f"{release}/{MANIFEST}" not in files and files[key].modified < old
            unwanted = release not in kept and (release in known or abandoned)
            if unwanted and RELEASE_ID.fullmatch(release):
                sizes[key] = files[key].size
        return sizes

    def kept(self, ledger: Ledger, keep: int) -> set[str]:
        """The ids of the releases that `gc` keeps.

        They are the last `keep` releases, the last `keep` that were not rolled back, and the
        `most_accurate` release of each, which the gate needs after a rollback.
        """
        standing = [entry for entry in ledger.releases if not entry.rolled_back]
        entries = [*standing[-keep:], *ledger.releases[-keep:]]
        return {name for entry in entries for name in (entry.id, entry.most_accurate)}

    def _put(self, key: str, source: Path | bytes) -> dict[str, object]:
        """Write a file or bytes to the store, and return their entry in the manifest."""
        if isinstance(source, bytes):
            self.store.write(key, BytesIO(source))
            return {"sha256": hashlib.sha256(source).hexdigest(), "size": len(source)}
        entry = {"sha256": file_hash(source), "size": source.stat().st_size}
        with source.open("rb") as content:
            self.store.write(key, content)
        return entry

    def _withdraw(self, release: str) -> None:
        with suppress(NightschoolError):
            self.store.delete(self.store.files(f"{release}/"))

    def _move(self, ledger: Ledger) -> None:
        if not self.store.swap(POINTER, ledger.stored, ledger.encode()):
            raise LostRaceError(
                f"Somebody else moved the champion in {self.store.address} meanwhile, and it "
                "stays where they put it. Run again."
            )

    def _record(self, key: str) -> dict[str, Any] | None:
        stored = self.store.read(key)
        return None if stored is None else parse_record(stored, self._where(key))

    def _where(self, key: str) -> str:
        return f"{self.store.address.rstrip('/')}/{key}"


def open_store(address: str, root: Path) -> Store:
    """Open the store at an s3:// address or in a folder. A relative path starts at `root`."""
    if address.startswith("s3://"):
        return S3Store(address)
    if "://" in address:
        raise InputError(
            f"{address} is no store of releases. Name a folder, or s3://bucket/prefix."
        )
    return FolderStore(root / os.path.expanduser(address))  # noqa: PTH111 (Path's can raise)
