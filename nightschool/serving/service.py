"""Which model answers, how many replies may be in progress, and changing the model under them."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Condition

from nightschool.serving.model import LoadedModel
from nightschool.serving.protocol import ApiError

WAITING = 256
"""How many replies may wait for a place in the engine's batch."""


class Service:
    def __init__(self, name: str, model: LoadedModel, batch_size: int) -> None:
        """`name` is the one that clients ask for, which stays when the model is replaced."""
        self.name, self.model = name, model
        self.capacity = batch_size + WAITING
        self.threads = ThreadPoolExecutor(self.capacity, "episode")
        self._replies: Counter[LoadedModel] = Counter()
        self._changed = Condition()

    @property
    def in_progress(self) -> int:
        with self._changed:
            return self._replies.total()

    @contextmanager
    def admit(self, replies: int) -> Iterator[LoadedModel]:
        """Give the current model, which stays loaded until the context ends."""
        with self._changed:
            if search := self.model.search:
                replies = min(search[0].strategy.samples, self.capacity)
            if self._replies.total() + replies > self.capacity:
                raise ApiError(
                    429,
                    f"The server has room for {self.capacity} replies at once, and is full. "
                    "Try again shortly.",
                    code="server_busy",
                )
            model = self.model
            self._replies[model] += replies
        try:
            yield model
        finally:
            with self._changed:
                self._replies -= Counter({model: replies})
                self._changed.notify_all()

    def replace(self, model: LoadedModel) -> None:
        """Send new requests to `model`, and return once the old one has finished its own."""
        with self._changed:
            old, self.model = self.model, model
            self._changed.wait_for(lambda: old not in self._replies)
