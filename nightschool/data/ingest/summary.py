"""Counting the rows that were kept and set aside, by source and by reason."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from nightschool.config.stages.data import DataSettings
from nightschool.data.formats.reasons import CURES, INTENDED
from nightschool.data.formats.rows import Note, Reading
from nightschool.data.ingest.labels import LabelSets
from nightschool.data.ingest.read import Kept, SetAside, read
from nightschool.data.sources.origin import Origin

EXAMPLES_PER_REASON = 3
FILES_PER_NOTE = 3


class Account:
    """Counts of rows kept and set aside, with a few examples of each reason."""

    def __init__(self) -> None:
        self.kept = 0
        self.reasons: Counter[str] = Counter()
        self._examples: defaultdict[str, list[SetAside]] = defaultdict(list)
        self._advice: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)

    def enter(self, outcome: Kept | SetAside) -> None:
        if isinstance(outcome, Kept):
            self.kept += 1
            return
        self.reasons[outcome.reason] += 1
        self._advice[outcome.reason][outcome.column, outcome.cure] += 1
        if self.reasons[outcome.reason] <= EXAMPLES_PER_REASON:
            self._examples[outcome.reason].append(outcome)

    @property
    def counts(self) -> dict[str, int]:
        set_aside = self.reasons.total()
        return {"read": self.kept + set_aside, "kept": self.kept, "set_aside": set_aside}

    def explanation(self, *, with_rows: bool = True) -> Iterator[str]:
        """Lines for the user: each reason with its count, column and cure, and example rows."""
        for reason, rows in self.reasons.most_common():
            column, cure = self._advice[reason].most_common(1)[0][0]
            yield f"{reason} ({rows:,}){column and f', in {column}'}. {cure or CURES[reason]}"
            if with_rows:
                yield from (f"  {example}" for example in self._examples[reason])

    def __str__(self) -> str:
        return "{read:,} read, {kept:,} kept, {set_aside:,} set aside".format(**self.counts)


class IngestSummary:
    """Reads sources, and collects their counts and warnings."""

    def __init__(self, data: DataSettings, origins: Sequence[Origin] | None = None) -> None:
        """`origins` are the files that share one set of labels. By default, all of `data`'s."""
        self.total = Account()
        self._labels = LabelSets(data, origins)
        self._data = data
        self._places: defaultdict[str, list[str]] = defaultdict(list)
        self._accounts: defaultdict[str, Account] = defaultdict(Account)
        self._origins: defaultdict[str, list[Origin]] = defaultdict(list)

    def read(self, origin: Origin) -> Iterator[Kept | SetAside]:
        """Read a file or a data set, counting each row that is yielded."""
        reading = Reading(origin.address, origin.settings, self._data.limits)
        before = self.total.counts["read"]
        for outcome in read(origin, reading, self._labels.of(origin)):
            self.total.enter(outcome)
            self._accounts[origin.source].enter(outcome)
            yield outcome
        if origin.readable:
            self._origins[origin.source].append(origin)
            if self.total.counts["read"] == before:
                reading.note("there are no rows")
        for message, note in reading.notes.items():
            self._places[message].append(_place(origin, note))

    def notes(self, most_files: int | None = None) -> list[str]:
        """The warnings, each naming its file. One warning is shown for at most `most_files`."""
        notes = []
        for message, places in self._places.items():
            shown = places[:most_files]
            notes += [f"{place}: {message}" for place in shown]
            if len(shown) < len(places):
                notes.append(f"the same holds for {len(places) - len(shown):,} more of the files")
        return notes

    def details(self) -> dict[str, object]:
        """The counts and warnings for the ingest stage's manifest."""
        return {
            "reasons": dict(sorted(self.total.reasons.items())),
            "sources": {name: self._source_details(name) for name in sorted(self._origins)},
            "notes": self.notes(),
        }

    def objection(self) -> str | None:
        """The message with which to stop the run, or None if enough rows are usable."""
        for name, (origin, *others) in self._origins.items():
            account = self._accounts[name]
            where = f"The source {name}" if others else origin.address
            if account.reasons and not account.kept:
                return _explained(f"{where} has no usable row: {account}.", account)
            # An empty file in a folder of training data is allowed. An empty held-out set is not.
            is_spare = not origin.named and origin.settings.role in {"split", "train"}
            if not account.kept and not (is_spare and self.total.kept):
                return f"{where} has no rows. Put problems in it, or name another source."
        counts, most = self.total.counts, self._data.max_set_aside
        intended = sum(self.total.reasons[reason] for reason in INTENDED)
        faulty, rows = counts["set_aside"] - intended, counts["read"] - intended
        if rows and (share := faulty / rows) > most:
            return _explained(
                f"{faulty:,} of {rows:,} rows ({share:.1%}) were set aside, "
                f"and data.max_set_aside allows {most:.1%}. Mend them, or raise it.",
                self.total,
            )
        return None

    def _source_details(self, name: str) -> dict[str, object]:
        account, origins = self._accounts[name], self._origins[name]
        return {
            **account.counts,
            "reasons": dict(sorted(account.reasons.items())),
            **origins[0].settings.model_dump(include={"role", "unlabelled", "cap", "grader"}),
            "files": [origin.address for origin in origins],
        }


def _explained(cause: str, account: Account) -> str:
    return "\n  ".join((cause, *account.explanation()))


def _place(origin: Origin, note: Note) -> str:
    if not note.rows:
        return origin.address
    more = f" and {note.rows - len(note.lines):,} more" if note.rows > len(note.lines) else ""
    return f"{origin.address}, line{'s' * (note.rows > 1)} {', '.join(map(str, note.lines))}{more}"
