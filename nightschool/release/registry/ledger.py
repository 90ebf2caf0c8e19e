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
    id: str
    model: str
    case: str
    """Names the decision that promoted it."""
    most_accurate: str
    """The most accurate release when it was promoted, which may be itself."""
    rolled_back: bool = False


@dataclass(frozen=True)
class Ledger:
    champion: str | None = None
    releases: tuple[Entry, ...] = ()
    """Oldest first. An entry outlives its files, so that a rollback is never forgotten."""
    stored: bytes | None = field(default=None, compare=False, repr=False)
    """What was read, to tell whether somebody else has written since."""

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
        """Every later release counts as rolled back, and this one no longer does."""
        place = self.releases.index(self.entry(release))
        entries = (
            entry if number < place else replace(entry, rolled_back=number > place)
            for number, entry in enumerate(self.releases)
        )
        return replace(self, champion=release, releases=tuple(entries))
