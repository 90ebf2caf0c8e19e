"""What the user must hear about a curation: disputed answers, and splits that came out empty."""

from collections import Counter
from collections.abc import Mapping

from nightschool.config.curate import Splits
from nightschool.curation.pool import Pool, Reason
from nightschool.errors import InputError
from nightschool.progress import say

REQUIRED = ("test", "dev", "train")
EXAMPLES = 3


def announce_drops(pool: Pool) -> None:
    """Count the drops, and quote the first of those that point to a mistake in the data."""
    for reason, count in pool.reasons().items():
        say(f"Dropped {count}: {reason}")
        if reason not in (Reason.BAD_REFERENCE, Reason.CONFLICT):
            continue
        for row in next(pool.dropped(Reason(reason)))[:EXAMPLES].to_pylist():
            fault = row["detail"]
            if row["matched_id"]:
                place = f"{row['matched_file']}, line {row['matched_line']}"
                fault = f"{place} answers {row['matched_answer'][:60]!r}"
            say(f"  {row['file']}, line {row['line']}, {row['answer'][:60]!r}: {fault}")


def require_splits(pool: Pool, sizes: Mapping[str, int], shares: Splits) -> None:
    """Refuse an empty train, dev or test split, with the cause of each."""
    if empty := [split for split in REQUIRED if not sizes[split]]:
        raise InputError(
            "\n".join(f"The {s} split is empty: {_why_empty(pool, s, shares)}" for s in empty)
        )


def _why_empty(pool: Pool, split: str, shares: Splits) -> str:
    lost = Counter(
        row["reason"]
        for batch in pool.dropped()
        for row in batch.select(["split", "reason"]).to_pylist()
        if row["split"] == split
    )
    add = f"add a source with `role: {split}` to data.sources"
    if lost:
        tally = ", ".join(f"{reason}: {count}" for reason, count in lost.items())
        cure = "Raise the source's cap" if Reason.CAP in lost else "Correct those problems"
        return f"all its problems were dropped ({tally}). {cure}, or {add}."
    if all(row["role"] != "split" for row in pool.read(range(len(pool)), ["role"])):
        return f"no source feeds it. Give a source `role: split`, or {add}."
    if split == "train":
        cure = "lower the shares in curate.splits"
    else:
        cure = f"raise curate.splits.{split} from {getattr(shares, split):g}"
    return f"none of the {len(pool)} problems fell into it. Add more problems, {cure}, or {add}."
