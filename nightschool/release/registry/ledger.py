"""champion.json: which release is the champion, and every release that ever was."""

import re
import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Self

from nightschool.core.errors import InputError
from nightschool.core.records import parse_record, record_text

RELEASE_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class Entry:
    """A release that was promoted to champion."""

    id: str
    model: str
    """The hash of its weights, system prompt and tools, which is `Candidate.identity`."""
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
    def parse(cls, stored: bytes, origin: str) -> Self:
        record = parse_record(stored, origin)
        with suppress(KeyError, TypeError):
            entries = tuple(Entry(**entry) for entry in record["releases"])
            named = [name for entry in entries for name in (entry.id, entry.most_accurate)]
            ids = {entry.id for entry in entries}
            if all(map(RELEASE_ID.fullmatch, named)) and {record["champion"], *named} <= ids:
                return cls(record["champion"], entries, stored)
        raise InputError(f"{origin} is damaged. Put back a copy of it.")

    def encode(self) -> bytes:
        fields = {"champion": self.champion, "releases": list(map(asdict, self.releases))}
        return record_text(fields).encode()

    def entry(self, release: str) -> Entry:
        return next(entry for entry in self.releases if entry.id == release)

    def promoted(self, case: str) -> bool:
        return any(entry.case == case for entry in self.releases)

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
