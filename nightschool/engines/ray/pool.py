"""The engine that spreads requests over a pool of Ray actors, and the handle on each actor.

Each actor runs a local engine. If one is lost, it is replaced and its requests are queued again.
"""

import gc
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

import ray

from nightschool.cluster.connection import check_head
from nightschool.cluster.nodes import cause_of
from nightschool.cluster.placement import Layout
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.console import say
from nightschool.core.errors import NightschoolError, TransientError
from nightschool.engines.ray.actor import Sampler, Samples
from nightschool.engines.ray.model_transfer import share_model
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.types.sampling import Request, Sample, Sampling

GATHERING_SECONDS = 0.25
"""How long a worker collects samples before it replies. Its engine pauses for each reply."""

REFILLS = 4
"""The most requests that a worker holds, as a multiple of `batch_size`.

The surplus refills the engine's slots as samples finish. It is handed out in halves, so that a
worker gets its next batch while its slots are still full.
"""

SECONDS_BETWEEN_CHECKS = 2


@dataclass
class Batch:
    """A worker's unanswered requests, and how many workers were lost while they had them."""

    owed: set[Request]
    losses: int = 0

    def top_up(self, waiting: deque["Batch"], most: int) -> set[Request]:
        """Take in the next of `waiting` if there is room, and return its requests."""
        # A batch that has lost a worker stays apart, or its count would pass on to all later ones.
        if not waiting or self.losses or waiting[0].losses:
            return set()
        more = waiting.popleft().owed if len(self.owed) + len(waiting[0].owed) <= most else set()
        self.owed |= more
        return more


class Worker:
    """The driver's handle on one `Sampler` actor, with the call that it is waiting for."""

    def __init__(self, layout: Layout, load: tuple[Any, ...], false_starts: int = 0) -> None:
        """Start the actor. `load` holds the arguments of `Sampler.load`."""
        self.actor = ray.remote(num_cpus=layout.threads, num_gpus=layout.gpus)(Sampler).remote()
        self.false_starts = false_starts
        """How many earlier workers in its place were lost before they had loaded the model."""
        self.placed = self.loaded = False
        self.batch: Batch | None = None
        self._await(self.actor.placed.remote())
        self._loading = self.actor.load.remote(*load)

    @property
    def idle(self) -> bool:
        return self.call is None

    def begin(self, batch: Batch, sampling: Sampling) -> None:
        self.batch = batch
        self._await(self.actor.begin.remote(list(batch.owed), sampling, GATHERING_SECONDS))

    def check(self) -> None:
        """Ping the worker. It is given no batch until it has answered."""
        self._await(self.actor.placed.remote())

    def receive(self, waiting: deque[Batch], most: int) -> Samples:
        """Collect the result of the worker's pending call, and make its next call.

        That adds the next of `waiting` to its batch, if it then owes at most `most` requests.
        """
        call = self.call
        self._await(None)
        answer = ray.get(call)
        if not self.placed:
            self.placed = True
            self._await(self._loading)
            return []
        self.loaded = True
        if not self.batch:
            return []
        samples: Samples = answer
        for request, _ in samples:
            self.batch.owed.remove(request)
        if self.batch.owed:
            more = list(self.batch.top_up(waiting, most))
            self._await(self.actor.resume.remote(more, GATHERING_SECONDS))
        else:
            self.batch = None
        return samples

    def end(self) -> None:
        # Without a connection the actor is gone already, and `kill` would start a new Ray.
        if ray.is_initialized():
            with suppress(ray.exceptions.RayError):
                ray.kill(self.actor)

    def _await(self, call: Any) -> None:
        self.call, self.since = call, time.monotonic()


class RayEngine:
    """Samples on a pool of workers. It starts with the first that is ready, and others join."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        chat: ChatFormat,
        runtime: RuntimeSettings,
        layout: Layout,
        *,
        int8: bool = False,
    ) -> None:
        self._chat, self._runtime = chat, runtime
        self._most = REFILLS * runtime.batch_size
        theirs = {"ray_address": None, "engine": layout.engine, "device": layout.device}
        model = share_model(checkpoint, runtime)
        load = model, chat.stop_tokens, runtime.model_copy(update=theirs), layout.threads, int8
        self._new_worker = partial(Worker, layout, load)
        gc.collect()  # An earlier engine in a reference cycle would still hold the devices.
        self.workers = [self._new_worker() for _ in range(layout.workers)]
        self.close = weakref.finalize(self, _end, self.workers)
        """Kills the workers. It also runs when this engine is garbage collected."""
        self.close.atexit = False  # Ray ends a process's actors with it.
        self._checked = time.monotonic()

    def generate(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        assert self.close.alive
        for worker in self.workers:
            worker.batch = None  # Left over if the caller abandoned an earlier `generate`.
        halves = batches(requests, len(self.workers), self._most // 2)
        waiting = deque(Batch(set(each)) for each in halves)
        while waiting or any(worker.batch for worker in self.workers):
            for worker in self.workers:
                if waiting and worker.idle:
                    worker.begin(waiting.popleft(), sampling)
            for request, sample in self._collect(waiting):
                yield request, replace(sample, text=self._chat.response(sample.tokens))
            self._check_cluster()

    def _collect(self, waiting: deque[Batch]) -> Iterator[tuple[Request, Sample]]:
        busy = [worker for worker in self.workers if not worker.idle]
        calls = [worker.call for worker in busy]
        ray.wait(calls, timeout=SECONDS_BETWEEN_CHECKS)
        answered, _ = ray.wait(calls, num_returns=len(calls), timeout=0)
        overdue = time.monotonic() - self._runtime.cluster.worker_timeout
        for worker in busy:
            if worker.call in answered:
                try:
                    yield from worker.receive(waiting, self._most)
                except ray.exceptions.RayError as error:
                    if isinstance(cause := getattr(error, "cause", None), NightschoolError):
                        self.close()
                        raise cause from None
                    self._replace(worker, cause_of(error), waiting)
            elif worker.placed and worker.since < overdue:
                self._replace(worker, "silent for runtime.cluster.worker_timeout", waiting)

    def _replace(self, lost: Worker, cause: str, waiting: deque[Batch]) -> None:
        """Replace a lost worker, and queue again the requests that it had not answered."""
        check_head(self._runtime)
        losses = false_starts = 0 if lost.loaded else lost.false_starts + 1
        if lost.batch:
            losses = lost.batch.losses + 1
            waiting.appendleft(Batch(lost.batch.owed, losses))
        if losses > self._runtime.cluster.retries:
            self.close()
            raise NightschoolError(
                f"Workers were lost on {'one batch' if lost.loaded else 'loading the model'} more "
                f"often than runtime.cluster.retries allows ({cause}). If a node ran out of "
                "memory, lower runtime.batch_size or runtime.cluster.workers."
            )
        say(f"A sampling worker was lost ({cause}). Its work is handed out again.")
        lost.end()
        self.workers.remove(lost)
        for worker in self.workers:
            # Its node may be gone too, and giving it the batch would waste a retry.
            if worker.idle:
                worker.check()
        self.workers.append(self._new_worker(false_starts))

    def _check_cluster(self) -> None:
        now, timeout = time.monotonic(), self._runtime.cluster.timeout
        if now - self._checked > SECONDS_BETWEEN_CHECKS:
            check_head(self._runtime)
            self._checked = now
        if all(not worker.placed and now - worker.since > timeout for worker in self.workers):
            self.close()
            raise TransientError(
                f"The Ray cluster had no room for a sampling worker within {timeout:g} s. See what "
                "holds it with `ray status`, or raise runtime.cluster.timeout."
            )


def batches(requests: Iterable[Request], workers: int, most: int) -> list[list[Request]]:
    """Split the requests evenly among the workers. Prompts that begin alike stay together."""
    ordered = sorted(set(requests), key=lambda request: (request.prompt, request.index))
    total = len(ordered)
    count = min(total, workers * ceil(total / (workers * most)))
    return [ordered[total * n // count : total * (n + 1) // count] for n in range(count)]


def _end(workers: list[Worker]) -> None:
    for worker in workers:
        worker.end()
