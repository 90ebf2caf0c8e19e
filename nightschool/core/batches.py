"""Cutting a stream into batches of a bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def batches(items: Iterable[T], share: Callable[[T], float]) -> Iterator[list[T]]:
    """Consecutive batches. Each ends with the item at which its items' shares add up to 1."""
    batch: list[T] = []
    filled = 0.0
    for item in items:
        batch.append(item)
        filled += share(item)
        if filled >= 1:
            yield batch
            batch, filled = [], 0.0
    if batch:
        yield batch
