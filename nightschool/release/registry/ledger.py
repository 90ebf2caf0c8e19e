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

    @classmethod
    def parse(cls, stored: bytes, origin: str) -> Self | None:
        """The ledger that these bytes hold, or None if they are damaged."""
        record = records.decode(stored, origin, {"champion": str | None, "releases": list})
        if record is None:
            return None
        with suppress(TypeError):
            entries = tuple(Entry(**entry) for entry in record["releases"])
            ledger = cls(record["champion"], entries, stored)
            named = [name for entry in entries for name in (entry.id, entry.most_accurate)]
            known = all(RELEASE_ID.fullmatch(name) and name in ledger for name in named)
            if known and ledger.champion == _last_standing(entries):
                return ledger
        return None

    def encode(self, **more: str) -> bytes:
        releases = list(map(asdict, self.releases))
        return records.encode({"champion": self.champion, "releases": releases, **more})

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


def _last_standing(entries: tuple[Entry, ...]) -> str | None:
    """The latest release that was not rolled back, which is always the champion."""
    return next((entry.id for entry in reversed(entries) if not entry.rolled_back), None)
