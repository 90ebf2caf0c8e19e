"""Which split a problem belongs to, and how much of a capped source each split may hold."""

import math

from nightschool.config.stages.curate import Splits
from nightschool.core.hashing import unit_interval

PRECEDENCE = ("benchmark", "test", "gate", "dev", "train")
"""When two splits hold the same problem, the earlier one keeps it."""


def split_of(problem_id: str, role: str, shares: Splits) -> str:
    if role != "split":
        return role
    position = unit_interval("split", problem_id)
    return next(split for split, end in _ends(shares) if position < end)


def quotas(cap: int, role: str, shares: Splits) -> dict[str, int]:
    """Divide a source's cap among the splits by their shares, so that each is capped separately."""
    if role != "split":
        return {role: cap}
    limits: dict[str, int] = {}
    for split, end in _ends(shares):
        limits[split] = math.ceil(round(cap * end, 6)) - sum(limits.values())
    return limits


def _ends(shares: Splits) -> list[tuple[str, float]]:
    """Each split's upper bound in [0, 1]. Test is first, so that no other share can move it."""
    return [
        ("test", shares.test),
        ("dev", shares.test + shares.dev),
        ("gate", shares.test + shares.dev + shares.gate),
        ("train", 1.0),
    ]
