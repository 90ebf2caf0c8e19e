"""The order in which rows are trained on."""

from collections.abc import Mapping, Sequence
from typing import Any

from datasets import Dataset

from nightschool.core.hashing import digest


def schedule(keys: Sequence[object], count: int, seed: int) -> list[int]:
    """`count` row indices, over as many epochs as needed, each shuffled by hashing `keys`."""
    order: list[int] = []
    while len(order) < count:
        ranks = [digest(seed, len(order), key) for key in keys]
        order += sorted(range(len(keys)), key=ranks.__getitem__)
    return order[:count]


def in_order(rows: Sequence[Mapping[str, Any]], order: Sequence[int]) -> Dataset:
    """A data set of the rows at these indices, each read from `rows` only when it is asked for."""

    def read(batch: Mapping[str, list[int]]) -> dict[str, list[Any]]:
        found = [rows[index] for index in batch["index"]]
        return {name: [row[name] for row in found] for name in found[0]}

    return Dataset.from_dict({"index": order}).with_transform(read)


def by_length_within_steps(order: Sequence[int], lengths: Sequence[int], step: int) -> list[int]:
    """Sort each step's rows by length, so that micro-batches need less padding.

    Sorting across steps would save more, but length correlates with difficulty: a run of steps on
    short traces teaches the model to stop early.
    """
    steps = (order[start : start + step] for start in range(0, len(order), step))
    return [row for rows in steps for row in sorted(rows, key=lengths.__getitem__, reverse=True)]
