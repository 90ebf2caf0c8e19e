"""Which rows a rehearsal uses: a few by hash, with the longest among them."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nightschool.config.stages.curate import Splits
from nightschool.config.stages.data import UNLABELLED
from nightschool.data.curation.splits import quotas, split_of
from nightschool.data.curation.table import image_key
from nightschool.data.tables import INGESTED, row_problem, stream_rows, write_rows
from nightschool.types.problem import TEACHER, Problem

CURATED_ROWS = 512
"""The most rows of each split and grader that are curated."""

LABELLED_ROWS = 4
"""The same for rows that a teacher labels, each of which may be paid for."""


@dataclass(frozen=True)
class Thinning:
    """How the rows that the rehearsal curates stand to all that were read."""

    scale: dict[tuple[str, bool], float]
    """How many rows each stands for, by its split and by whether a teacher labels it."""
    rows_per_row: float
    labels: int
    """The samples that teachers draw to label every row."""

    def weight(self, split: str, problem: Problem) -> float:
        return self.scale.get((split, problem.model_labelled), 1.0)


def thin_out(
    table: Path, shares: Splits, samples_per_label: int, *, by_image: bool = False
) -> Thinning:
    """Keep in ingest's table only the rows of lowest hash, and the longest of each kind."""
    kinds: dict[tuple[str, bool, str], list[tuple[str, int, int]]] = defaultdict(list)
    sources: dict[tuple[str, bool, str, int | None], list[int]] = defaultdict(list)
    count = 0
    for count, row in enumerate(stream_rows(table), start=1):
        role = row["role"].removeprefix(UNLABELLED).strip() or "train"
        key = (by_image and image_key(row["extra"])) or row["id"]
        split, cap = split_of(key, role, shares), row["cap"]
        is_asked = f'"{TEACHER}"' in row["extra"] and TEACHER in row_problem(row).extra
        length = sum(len(row[name] or "") for name in ("question", "answer", "solution", "extra"))
        kinds[split, is_asked, row["grader"]].append((row["id"], length, count))
        quota = None if cap is None else quotas(cap, role, shares)[split]
        sources[split, is_asked, row["source"], quota].append(count)

    kept = set()
    for (_, is_asked, _), rows in kinds.items():
        first = heapq.nsmallest(LABELLED_ROWS if is_asked else CURATED_ROWS, rows)
        kept |= {place for _, _, place in (*first, max(rows, key=lambda row: row[1]))}
    whole: Counter[tuple[str, bool]] = Counter()
    part: Counter[tuple[str, bool]] = Counter()
    for (split, is_asked, _, quota), places in sources.items():
        whole[split, is_asked] += len(places[:quota])
        part[split, is_asked] += len([place for place in places if place in kept][:quota])

    if len(kept) < count:
        read = table.rename(table.with_suffix(".whole"))
        chosen = (row for place, row in enumerate(stream_rows(read), start=1) if place in kept)
        write_rows(table, chosen, INGESTED)
        read.unlink()
    return Thinning(
        scale={kind: whole[kind] / part[kind] for kind in part if part[kind]},
        rows_per_row=count / max(1, len(kept)),
        labels=samples_per_label * sum(rows for (_, asked), rows in whole.items() if asked),
    )


def few(problems: Sequence[Problem], count: int) -> list[Problem]:
    """About `count` problems: the longest, one for each grader, a second source, then by hash."""
    by_hash = sorted(problems, key=lambda problem: problem.id)
    needed = [
        *heapq.nlargest(1, by_hash, key=prompt_characters),
        *{(each.grader, each.labelled): each for each in by_hash}.values(),
        *[*{each.source: each for each in by_hash}.values()][:2],
    ]
    chosen = dict.fromkeys(needed)
    for problem in by_hash:
        if len(chosen) < count:
            chosen[problem] = None
    return in_order(chosen)


def in_order(problems: Iterable[Problem]) -> list[Problem]:
    """By id, as curate writes them."""
    return sorted({problem.id: problem for problem in problems}.values(), key=lambda p: p.id)


def prompt_characters(problem: Problem) -> int:
    return sum(len(message.content) for message in problem.messages)
