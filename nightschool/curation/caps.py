"""Holding each source to its cap."""

from collections import defaultdict

from nightschool.config.curate import Splits
from nightschool.curation.pool import Pool, Reason
from nightschool.curation.splits import quotas
from nightschool.hashing import unit_interval


def drop_over_caps(pool: Pool, shares: Splits) -> None:
    """Keep the rows with the lowest hashes, so that a larger cap keeps what a smaller one did."""
    rows = pool.remaining()
    capped: dict[tuple[str, str, int, str], list[tuple[float, int]]] = defaultdict(list)
    columns = ("id", "source", "role", "cap", "split")
    for row, fields in zip(rows, pool.read(rows, columns), strict=True):
        problem_id, source, role, cap, split = fields.values()
        if cap is not None:
            capped[source, role, cap, split].append((unit_interval("cap", problem_id), row))

    for (_, role, cap, split), members in capped.items():
        quota = quotas(cap, role, shares)[split]
        detail = f"the source's cap of {cap} allows {quota} in {split}"
        for _, row in sorted(members)[quota:]:
            pool.drop(row, Reason.CAP, detail)
