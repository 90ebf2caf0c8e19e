"""champion.json: which release is the champion, and every release that ever was."""

import re
import secrets
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Self

from nightschool.core.hashing import digest
from nightschool.release.registry import records

RELEASE_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def identity(content: str, system: str, tools: object) -> str:
    """A hash of the weights, system prompt and tools, which together are what a user gets."""
    return digest(content, system, *([tools] if tools else []))


@dataclass(frozen=True)
class Entry:
    """A release that was promoted to champion."""

    id: str
    model: str
    """The `identity` of its weights, system prompt and tools."""
    case: str
    """The id of the gate's decision that promoted it, which is in decisions/<case>.json."""
    most_accurate: str
    """The id of the most accurate release at the time of promotion, which may be this one."""
    rolled_back: bool = False


@dataclass(frozen=True)
class Ledger:
    champion: str | None = None
    releases: tuple[Entry, ...] = ()
    """All releases, oldest first. An entry outlives its files, so no rollback is forgotten."""
    stored: bytes | None = field(default=None, compare=False, repr=False)
    """The bytes that were parsed, to tell whether somebody else has written the file since."""
    serial: int = field(default=0, compare=False)
    """Each move raises it. Nightschool 0.1 leaves it out when it moves the pointer, giving 0."""

    @classmethod
    def parse(cls, stored: bytes, origin: str) -> Self | None:
        """The ledger that these bytes hold, or None if they are damaged."""
        record = records.decode(stored, origin, {"champion": str | None, "releases": list})
        if record is None:
            return None
        with suppress(TypeError, ValueError):
            entries = tuple(Entry(**entry) for entry in record["releases"])
            ledger = cls(record["champion"], entries, stored, int(record.get("serial", 0)))
            named = [name for entry in entries for name in (entry.id, entry.most_accurate)]
            known = all(RELEASE_ID.fullmatch(name) and name in ledger for name in named)
            if known and ledger.champion == _last_standing(entries):
                return ledger
        return None

    def encode(self, **more: str) -> bytes:
        fields = {"champion": self.champion, "releases": list(map(asdict, self.releases))}
        return records.encode({**fields, "serial": self.serial, **more})

    def following(self, backup: Self) -> Self | None:
        """This ledger with a serial no lower than its backup's, or None if it is the older one."""
        if self == backup:
            return replace(self, serial=max(self.serial, backup.serial))
        if self.serial:
            return self if self.serial >= backup.serial else None
        # A move by Nightschool 0.1 drops the serial, but never a release.
        is_complete = all(entry.id in self for entry in backup.releases)
        return replace(self, serial=backup.serial + 1) if is_complete else None

    def entry(self, release: str) -> Entry:
        return next(entry for entry in self.releases if entry.id == release)

    def __contains__(self, release: object) -> bool:
        return any(entry.id == release for entry in self.releases)

    def champion_is(self, model: str) -> bool:
        return self.champion is not None and self.entry(self.champion).model == model

    def promoted(self, case: str) -> Entry | None:
        """The release that the gate's decision on this case promoted, if there is one."""
        return next((entry for entry in self.releases if entry.case == case), None)

    def with_champion(self, entry: Entry) -> Self:
        return replace(self, champion=entry.id, releases=(*self.releases, entry))

    def back_to(self, release: str) -> Self:
        """The ledger with `release` as champion again, and every later one marked rolled back."""
        place = self.releases.index(self.entry(release))
        entries = (
            entry if number < place else replace(entry, rolled_back=number > place)
            for number, entry in enumerate(self.releases)
        )
        return replace(self, champion=release, releases=tuple(entries))

    def without(self, releases: Collection[str]) -> Self:
        """The ledger as if these releases had never been promoted."""
        entries = tuple(
            replace(entry, most_accurate=entry.id) if entry.most_accurate in releases else entry
            for entry in self.releases
            if entry.id not in releases
        )
        return replace(self, champion=_last_standing(entries), releases=entries)

    def relisting(self, release: str, before: Self) -> Self:
        """The ledger with `release` in its place again. `before` is the last one that listed it.

        It counts as rolled back if a rollback since then has gone back past it.
        """
        known = {entry.id for entry in before.releases if entry.rolled_back}
        since = any(entry.rolled_back and entry.id not in known for entry in self.releases)
        entry = replace(
            before.entry(release), rolled_back=since and release > (self.champion or "")
        )
        if entry.most_accurate not in self:
            entry = replace(entry, most_accurate=release)
        behind = {each.id for each in before.releases if each.most_accurate == release}
        entries = [
            replace(each, most_accurate=release) if each.id in behind else each
            for each in self.releases
        ]
        entries.insert(sum(each.id < release for each in entries), entry)
        return replace(self, champion=_last_standing(tuple(entries)), releases=tuple(entries))


def _last_standing(entries: tuple[Entry, ...]) -> str | None:
    """The latest release that was not rolled back, which is always the champion."""
    return next((entry.id for entry in reversed(entries) if not entry.rolled_back), None)
