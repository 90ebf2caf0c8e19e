"""Dropping problems that have a bad reference or exceed a cap, and reporting what was dropped."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from nightschool.config.stages.curate import Splits
from nightschool.core.console import progress, say
from nightschool.core.errors import InputError
from nightschool.core.hashing import unit_interval
from nightschool.data.curation.splits import quotas
from nightschool.data.curation.table import BATCH, CurationTable, Reason
from nightschool.data.tables import PROBLEMS, row_problem
from nightschool.grading.graders import Graders
from nightschool.types.problem import TEACHER, Problem

REQUIRED = ("test", "dev", "train")
EXAMPLES = 3

CHECKING_REFERENCES = "Checking reference answers"
"""The label of a progress bar, by which a rehearsal finds how long grading takes."""


def drop_over_caps(table: CurationTable, shares: Splits) -> None:
    """Enforce each source's cap. The lowest hashes stay, so raising a cap only adds rows."""
    rows = table.remaining()
    capped: dict[tuple[str, str, int, str], list[tuple[float, int]]] = defaultdict(list)
    columns = ("id", "source", "role", "cap", "split")
    for row, fields in zip(rows, table.read(rows, columns), strict=True):
        problem_id, source, role, cap, split = fields.values()
        if cap is not None:
            capped[source, role, cap, split].append((unit_interval("cap", problem_id), row))

    for (_, role, cap, split), members in capped.items():
        quota = quotas(cap, role, shares)[split]
        detail = f"the source's cap of {cap} allows {quota} in {split}"
        for _, row in sorted(members)[quota:]:
            table.drop(row, Reason.CAP, detail)


def drop_bad_references(table: CurationTable, graders: Graders, rows: Sequence[int]) -> None:
    """Drop each labelled one of `rows` whose own grader finds fault with its reference answer."""
    labels = zip(rows, table.read(rows, ["labelled"]), strict=True)
    rows = [row for row, fields in labels if fields["labelled"]]
    with progress(CHECKING_REFERENCES, len(rows)) as advance:
        for start in range(0, len(rows), BATCH):
            batch = rows[start : start + BATCH]
            problems = [row_problem(fields) for fields in table.read(batch, PROBLEMS.names)]
            for row, fault in zip(batch, graders.reference_faults(problems), strict=True):
                if fault:
                    table.drop(row, Reason.BAD_REFERENCE, fault)
                advance(1)


def label_or_drop(
    table: CurationTable, ask: Callable[[Sequence[Problem]], Sequence[Problem | str]]
) -> int:
    """Label the rows that name a teacher, drop those that get no label, and count the labelled.

    `ask` gives each problem with its label, or else the reason why it has none.
    """
    rows = table.unlabelled()
    problems = zip(rows, map(row_problem, table.read(rows, PROBLEMS.names)), strict=True)
    waiting = {row: problem for row, problem in problems if TEACHER in problem.extra}
    labelled = {}
    for row, outcome in zip(waiting, ask([*waiting.values()]), strict=True):
        if isinstance(outcome, str):
            table.drop(row, Reason.NO_LABEL, outcome)
        else:
            labelled[row] = outcome
    if labelled:
        table.label(labelled)
    return len(labelled)


def announce_drops(table: CurationTable) -> None:
    """Print the drops by reason, with examples of bad references and conflicting answers."""
    for reason, count in table.reasons().items():
        say(f"Dropped {count}: {reason}")
        if reason not in (Reason.BAD_REFERENCE, Reason.CONFLICT):
            continue
        for row in next(table.dropped(Reason(reason)))[:EXAMPLES].to_pylist():
            fault = row["detail"]
            if row["matched_id"]:
                place = f"{row['matched_file']}, line {row['matched_line']}"
                fault = f"{place} answers {row['matched_answer'][:60]!r}"
            say(f"  {row['file']}, line {row['line']}, {row['answer'][:60]!r}: {fault}")


def require_splits(table: CurationTable, sizes: Mapping[str, int], shares: Splits) -> None:
    """Refuse an empty train, dev or test split, with the cause of each."""
    if empty := [split for split in REQUIRED if not sizes[split]]:
        raise InputError(
            "\n".join(f"The {s} split is empty: {_why_empty(table, s, shares)}" for s in empty)
        )


def _why_empty(table: CurationTable, split: str, shares: Splits) -> str:
    lost = Counter(
        row["reason"]
        for batch in table.dropped()
        for row in batch.select(["split", "reason"]).to_pylist()
        if row["split"] == split
    )
    add = f"add a source with `role: {split}` to data.sources"
    if lost:
        tally = ", ".join(f"{reason}: {count}" for reason, count in lost.items())
        cure = "Raise the source's cap" if Reason.CAP in lost else "Correct those problems"
        return f"all its problems were dropped ({tally}). {cure}, or {add}."
    if all(row["role"] != "split" for row in table.read(range(len(table)), ["role"])):
        return f"no source feeds it. Give a source `role: split`, or {add}."
    if split == "train":
        cure = "lower the shares in curate.splits"
    else:
        cure = f"raise curate.splits.{split} from {getattr(shares, split):g}"
    return f"none of the {len(table)} problems fell into it. Add more problems, {cure}, or {add}."
