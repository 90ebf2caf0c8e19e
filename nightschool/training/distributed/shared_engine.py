"""Sampling on every rank, at the bidding of one.

Grading can time out, and a judge or a tool can answer differently each time. Ranks that each chose
what to sample next would therefore part ways, and wait for each other for ever.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from nightschool.training.distributed.ranks import (
    broadcast,
    is_main_process,
    map_over_ranks,
    world_size,
)
from nightschool.types.sampling import Engine, Request, Sample, Sampling

T = TypeVar("T")


@dataclass(frozen=True)
class _Order:
    requests: Sequence[Request]
    sampling: Sampling


class SharedEngine:
    def __init__(self, own: Engine) -> None:
        self._own = own

    def led(self, work: Callable[[Engine], T]) -> T:
        """Called by all. The leader does `work`, all sample for it, and all get its result."""
        if world_size() == 1:
            return work(self._own)
        if is_main_process():
            return broadcast(work(self))
        message: Any
        while isinstance(message := broadcast(None), _Order):
            self._fill(message)
        result: T = message
        return result

    def generate(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        # A prompt's samples stay side by side, so that few ranks have to read it.
        ordered = sorted(set(requests), key=lambda request: (request.prompt, request.index))
        return iter(self._fill(broadcast(_Order(ordered, sampling))))

    def _fill(self, order: _Order) -> list[tuple[Request, Sample]]:
        return map_over_ranks(
            lambda own: list(self._own.generate(own, order.sampling)), order.requests
        )
