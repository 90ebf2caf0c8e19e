"""The rounds of the prefer stage: each one's seed and record, and the outputs of them all."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import pyarrow as pa

from nightschool.core.hashing import digest
from nightschool.core.records import read_record, write_manifest, write_record
from nightschool.data.tables import stream_rows, write_rows
from nightschool.rollouts.preference_pairs import PAIRS, Pair
from nightschool.training.trainer.loop import History

_RECORD, _TABLE = "round.json", "pairs.parquet"


def round_seed(seed: int, number: int) -> int:
    """A seed for each round, or a model that changed little would repeat its samples."""
    return seed if number == 1 else int(digest(seed, number)[:7], 16)


@dataclass(frozen=True)
class Round:
    """A finished round, whose folder holds its record and the table of its pairs."""

    folder: Path
    pairs: int
    too_long: int
    history: History
    device: str

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(folder, **read_record(folder / _RECORD)["round"])

    def write(self, pairs: Sequence[Pair]) -> None:
        fields = {name: value for name, value in asdict(self).items() if name != "folder"}
        write_record(self.folder / _RECORD, {"round": fields})
        write_rows(self.folder / _TABLE, (pair.row for pair in pairs), PAIRS)

    @property
    def counts(self) -> dict[str, int]:
        return {"pairs": self.pairs, "too_long": self.too_long, "steps": len(self.history)}

    @property
    def means(self) -> dict[str, float]:
        return {name: fmean(step[name] for step in self.history) for name in ("loss", "margin")}


def write_outputs(
    folder: Path, rounds: Sequence[Round], warnings: Sequence[str], *, numbered: bool
) -> None:
    """Write the pairs and the manifest of all rounds together. Steps are counted through them.

    With `numbered`, each pair and step names its round, and the manifest lists the rounds.
    """
    labelled = [({"round": n} if numbered else {}, each) for n, each in enumerate(rounds, start=1)]
    rows = (row | label for label, each in labelled for row in stream_rows(each.folder / _TABLE))
    schema = PAIRS.append(pa.field("round", pa.int64())) if numbered else PAIRS
    write_rows(folder / _TABLE, rows, schema)

    steps = (step | label for label, each in labelled for step in each.history)
    history = [step | {"step": place} for place, step in enumerate(steps, start=1)]
    counts = {name: sum(each.counts[name] for each in rounds) for name in rounds[0].counts}
    details: dict[str, Any] = {"device": rounds[-1].device, "history": history}
    if numbered:
        counts["rounds"] = len(rounds)
        details["rounds"] = [label | each.counts | each.means for label, each in labelled]
    if warnings:
        details["warnings"] = list(warnings)
    write_manifest(folder, counts, **details)
