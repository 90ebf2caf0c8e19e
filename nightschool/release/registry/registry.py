"""Releases in a store.

champion.json           the ledger
champion.backup.json    a copy of it, from which `repair` starts if the ledger is lost
<id>/                   a release; its manifest.json is written last and deleted first
<id>/start/             what it keeps for a warm start, if anything
decisions/<case>.json   every decision of the gate
unlisted/<id>.json      the ledger as it was before `repair` took that release out of it
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import Any

from nightschool.core.console import console
from nightschool.core.errors import InputError, NightschoolError, TransientError
from nightschool.core.hashing import file_hash
from nightschool.core.text import printable
from nightschool.release.registry import records
from nightschool.release.registry.download import (
    DECISION,
    MANIFEST,
    START,
    check_sizes,
    damaged,
    download,
)
from nightschool.release.registry.folder_store import FolderStore
from nightschool.release.registry.ledger import RELEASE_ID, Entry, Ledger, identity
from nightschool.release.registry.records import DamagedError
from nightschool.release.registry.s3_store import S3Store
from nightschool.release.registry.store import Store
from nightschool.types.measure import MEASURES

POINTER = "champion.json"
BACKUP = "champion.backup.json"

_DECISION = {"at": str, "decision": str, "why": str, "champion": str | None, "model": str}
_MANIFEST = {
    **dict.fromkeys(("id", "created", "why", "content", "system"), str),
    "gate": dict,
    "test": {"bytes": int | float, "ci95": list | None},
    "files": dict,
}

Check = Callable[[Mapping[str, Any]], Mapping[str, Any]]
"""Examines the stored release that a manifest describes. It raises, or returns what it found."""


class LostRaceError(TransientError):
    """Somebody else changed champion.json between our reading and our writing it."""


class Registry:
    def __init__(self, store: Store) -> None:
        self.store = store

    def ledger(self) -> Ledger:
        """What champion.json says. A store without it is empty only if nothing says otherwise."""
        backup = self.backup()  # First, since a move writes it last.
        stored = self.store.read(POINTER)
        if stored is None:
            if not self._had_a_pointer():
                return Ledger()
            stored = self.store.read(POINTER)  # Another machine may have just published.
        if ledger := stored and Ledger.parse(stored, self.where(POINTER)):
            if current := ledger.following(backup[0]) if backup else ledger:
                return current
            raise DamagedError(
                f"{self.where(POINTER)} is older than {BACKUP}, so it may name the wrong champion. "
                "Bring it up to date with `nightschool releases --repair`."
            )
        fault = "is missing, though the store has been used" if stored is None else "is damaged"
        raise DamagedError(
            f"{self.where(POINTER)} {fault}, so the champion is unknown. Put back a copy of it, "
            "or rebuild it with `nightschool releases --repair`."
        )

    def checked_ledger(self) -> Ledger:
        """The ledger, if its champion's manifest is intact and each file has its recorded size."""
        ledger = self.ledger()
        if champion := ledger.champion:
            if not (manifest := self._manifest(champion)):
                raise damaged(champion, f"it is the champion, and its {MANIFEST} is missing")
            check_sizes(self.store, champion, manifest)
        return ledger

    def whole(self) -> set[str]:
        """The ids of the releases that have a manifest, whether or not the ledger names them."""
        keys = (key.partition("/") for key in self.store.files())
        return {top for top, _, rest in keys if rest == MANIFEST and RELEASE_ID.fullmatch(top)}

    def unlisted(self, ledger: Ledger) -> set[str]:
        """The ids of the releases that `repair` took out of the ledger, and has not put back."""
        names = (Path(key).stem for key in self.store.files("unlisted/"))
        return {name for name in names if RELEASE_ID.fullmatch(name) and name not in ledger}

    def present(self, ledger: Ledger) -> list[Entry]:
        """The releases that `gc` has not removed, oldest first. They may be damaged."""
        folders = {key.partition("/")[0] for key in self.store.files()}
        return [entry for entry in ledger.releases if entry.id in folders]

    def most_accurate(self, ledger: Ledger) -> str | None:
        if ledger.champion is None:
            return None
        best = ledger.entry(ledger.entry(ledger.champion).most_accurate)
        if best not in self.present(ledger):
            _warn(f"The most accurate release, {best.id}, is gone. The champion stands in for it.")
            return ledger.champion
        return ledger.champion if best.rolled_back else best.id

    def manifests(self, ledger: Ledger) -> Iterator[tuple[Entry, dict[str, Any]]]:
        """Each present release with its manifest, oldest first, but for those that are damaged."""
        for entry in self.present(ledger):
            try:
                yield entry, self.manifest(entry.id)
            except DamagedError:
                _warn(f"The {MANIFEST} of {entry.id} is missing or damaged, so it is left out.")

    def manifest(self, release: str) -> dict[str, Any]:
        if RELEASE_ID.fullmatch(release):
            if record := self._manifest(release):
                return record
            if self.store.files(f"{release}/"):
                raise damaged(release, f"its {MANIFEST} is missing")
        raise InputError(
            f"{self.store.address} has no release {release}. "
            "`nightschool releases` lists those that it has."
        )

    def decision(self, case: str, ledger: Ledger) -> dict[str, Any] | None:
        """The stored decision for a `Candidate.case`, or None.

        A promotion that never reached the ledger, as after a crash, counts as no decision.
        """
        record = self.read_decision(f"decisions/{case}.json")
        complete = record and (record["decision"] == "rejected" or ledger.promoted(case))
        return record if complete else None

    def latest_decision(self) -> dict[str, Any] | None:
        ledger = self.ledger()
        return next(filter(None, (self.decision(case, ledger) for case in self._cases())), None)

    def decisions(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each readable decision with its case, newest first, whether or not it took effect."""
        for case in self._cases():
            if record := self.read_decision(f"decisions/{case}.json"):
                yield case, record

    def read_decision(self, key: str) -> dict[str, Any] | None:
        """The decision under a key. A damaged one counts as none, since it can be made again."""
        if (stored := self.store.read(key)) is None:
            return None
        if (record := records.decode(stored, self.where(key), _DECISION)) is None:
            _warn(f"{self.where(key)} is damaged, and is ignored.")
        return record

    def record(self, case: str, decision: Mapping[str, Any]) -> dict[str, Any]:
        dated = {"at": _now(), "case": case, **decision}
        self._put(f"decisions/{case}.json", records.encode(dated))
        return dated

    def upload(
        self,
        release: str,
        files: Mapping[str, Path | bytes],
        about: Mapping[str, Any],
        check: Check = lambda _: {},
    ) -> None:
        """Store a release. It gets its manifest, with what `check` found, only if that passes."""
        if self.store.read(f"{release}/{MANIFEST}") is not None:
            raise TransientError(f"{release} is already in {self.store.address}. Run again.")
        is_first = self.ledger().stored is None
        try:
            checksums = {name: self._put(f"{release}/{name}", file) for name, file in files.items()}
            manifest = {"id": release, **about, "files": checksums}
            if START in about:
                kept = {name: checksums.pop(name) for name in files if name.startswith(f"{START}/")}
                manifest[START] = {**about[START], "files": kept}
                download(self.store, release, manifest[START], None)
            manifest |= check(manifest)
            if is_first:  # Or else a crash before the promotion would look like a lost ledger.
                self.store.swap(POINTER, None, Ledger().encode())
            self._put(f"{release}/{MANIFEST}", records.encode(manifest))
            self.manifest(release)
        except NightschoolError as error:
            self._withdraw(release)
            if isinstance(error, DamagedError):
                raise TransientError(
                    f"{self.store.address} did not give {release} back as it was written, so it "
                    "was not released. Check the store, and run again."
                ) from error
            raise

    def promote(self, entry: Entry, seen: Ledger) -> None:
        try:
            self.move(seen.stored or Ledger().encode(), seen.with_champion(entry))
        except LostRaceError:  # After any other error, the promotion may have been written.
            if entry.id not in self.ledger():
                self._withdraw(entry.id)
            raise

    def rollback(self, release: str | None, check: Check = lambda _: {}) -> Ledger:
        """Make `release` the champion again, or by default the last one before the champion.

        Its files must match their checksums, and it must pass `check`.
        """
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
        check(self.pull(release, None))
        self.move(ledger.stored, moved := ledger.back_to(release))
        return moved

    def move(self, old: bytes | None, ledger: Ledger) -> None:
        """Write champion.json, if it still holds `old`."""
        if not self.store.swap(POINTER, old, replace(ledger, serial=ledger.serial + 1).encode()):
            raise LostRaceError(
                f"Somebody else moved the champion in {self.store.address} meanwhile, and it "
                "stays where they put it. Run again."
            )
        self.back_up()

    def back_up(self) -> None:
        """Bring the copy of the ledger up to date. Only that copy remembers every rollback."""
        try:
            for _ in range(3):  # The swap fails if somebody else has written the copy meanwhile.
                stored, backup, ledger = self.store.read(BACKUP), self.backup(), self.ledger()
                is_current = backup and (backup[0], backup[0].serial) == (ledger, ledger.serial)
                if is_current or self.store.swap(BACKUP, stored, ledger.encode(at=_now())):
                    return
        except NightschoolError as error:  # The ledger itself is sound, and the next night retries.
            _warn(f"{BACKUP} was not written. {error}")

    def backup(self) -> tuple[Ledger, str] | None:
        """The copy of the ledger and the time when it was made, unless it is missing or damaged."""
        stored, origin = self.store.read(BACKUP) or b"", self.where(BACKUP)
        ledger, record = Ledger.parse(stored, origin), records.decode(stored, origin, {"at": str})
        return (ledger, record["at"]) if ledger and record else None

    def champion(self, ledger: Ledger) -> str:
        if ledger.champion is None:
            raise InputError(
                f"{self.store.address} has no release yet. `nightschool nightly --once` makes one."
            )
        return ledger.champion

    def pull(self, release: str, folder: Path | None) -> dict[str, Any]:
        """Verify a release, copy it into `folder` if there is one, and return its manifest."""
        manifest = self.manifest(release)
        self._check_identity(release, manifest)
        download(self.store, release, manifest, folder)
        return manifest

    def where(self, key: str) -> str:
        return f"{self.store.address.rstrip('/')}/{key}"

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

    def _manifest(self, release: str) -> dict[str, Any] | None:
        if (stored := self.store.read(key := f"{release}/{MANIFEST}")) is None:
            return None
        record = records.decode(stored, self.where(key), _MANIFEST)
        if record is None or record["id"] != release or not _has_scores(record):
            raise damaged(release, f"its {MANIFEST} is not as it was written")
        return record

    def _check_identity(self, release: str, manifest: Mapping[str, Any]) -> None:
        """Older manifests have no checksum, but the decision hashes their prompt and tools."""
        if DECISION not in manifest["files"]:
            return
        download(self.store, release, {"files": {DECISION: manifest["files"][DECISION]}}, None)
        decision = self.read_decision(f"{release}/{DECISION}") or {}
        tools = manifest.get("settings", {}).get("prompt", {}).get("tools")
        if identity(manifest["content"], manifest["system"], tools) != decision.get("model"):
            raise damaged(release, f"its {MANIFEST} and {DECISION} describe different models")

    def _cases(self) -> list[str]:
        files = self.store.files("decisions/")
        keys = sorted(files, key=lambda key: files[key].modified, reverse=True)
        return [Path(key).stem for key in keys if key.endswith(".json")]

    def _had_a_pointer(self) -> bool:
        """False if all that the store holds is decisions that were made against the base model."""
        return (
            self.store.read(BACKUP) is not None
            or bool(self.whole())
            or any(decision["champion"] for _, decision in self.decisions())
        )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _warn(message: str) -> None:
    console.print(f"warning: {printable(message)}")


def open_store(address: str, root: Path) -> Store:
    """Open the store at an s3:// address or in a folder. A relative path starts at `root`."""
    if address.startswith("s3://"):
        return S3Store(address)
    if "://" in address:
        raise InputError(
            f"{address} is no store of releases. Name a folder, or s3://bucket/prefix."
        )
    return FolderStore(root / os.path.expanduser(address))  # noqa: PTH111 (Path's can raise)


def _has_scores(manifest: Mapping[str, Any]) -> bool:
    return all(
        any(isinstance(manifest[split].get(measure.key), int | float) for measure in MEASURES)
        for split in ("gate", "test")
    )
