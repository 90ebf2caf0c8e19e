"""The order in which rows are trained on."""

from collections.abc import Sequence

from nightschool.core.hashing import digest


def schedule(keys: Sequence[object], count: int, seed: int) -> list[int]:
    """`count` row indices, over as many epochs as needed, each shuffled by hashing `keys`."""
    order: list[int] = []
    while len(order) < count:
        ranks = [digest(seed, len(order), key) for key in keys]
        order += sorted(range(len(keys)), key=ranks.__getitem__)
    return order[:count]


def by_length_within_steps(order: Sequence[int], lengths: Sequence[int], step: int) -> list[int]:
    """Sort each step's rows by length, so that micro-batches need less padding.

    Sorting across steps would save more, but length correlates with difficulty: a run of steps on
    short traces teaches the model to stop early.
    """
    steps = (order[start : start + step] for start in range(0, len(order), step))
    return [row for rows in steps for row in sorted(rows, key=lengths.__getitem__, reverse=True)]
