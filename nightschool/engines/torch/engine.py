"""The engine that runs a transformers model in this process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import cast
from weakref import WeakKeyDictionary

import torch
from transformers import PreTrainedModel

from nightschool.core.console import say
from nightschool.core.errors import NightschoolError
from nightschool.engines.jobs import Job, JobQueue
from nightschool.engines.refill import More
from nightschool.engines.torch.continuous_batching import ContinuousBatch
from nightschool.engines.torch.hf_generate import plain_batches
from nightschool.engines.torch.kv_cache import ARCHITECTURES
from nightschool.engines.torch.longrope import longrope_frequencies
from nightschool.engines.torch.memory import MemoryBudget
from nightschool.engines.torch.prefix_cache import SHARE_OF_MEMORY, PrefixCache
from nightschool.engines.torch.sequence import JobRow, MoreRows, SequenceState
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.context import context_length, longrope_threshold
from nightschool.models.device import is_out_of_memory, without_cudnn_attention
from nightschool.models.onednn import onednn_inference
from nightschool.types.sampling import PrefixScope, Request, Sample, Sampling


class TorchEngine:
    """Samples from the model's weights as they are now, so it also serves one in training."""

    def __init__(
        self,
        model: PreTrainedModel,
        chat: ChatFormat,
        batch_size: int,
        autocast: torch.dtype = torch.float32,
    ) -> None:
        """`autocast` is the dtype to compute in where the weights are in fp32."""
        self.model = model
        self.chat = chat
        self.batch_size = batch_size
        self.autocast = autocast
        self._prefixes: WeakKeyDictionary[PrefixScope, PrefixCache] = WeakKeyDictionary()

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, more: More = tuple
    ) -> Iterator[tuple[Request, Sample]]:
        waiting, context = set(requests), self.context

        def row_for(request: Request) -> SequenceState:
            limit = min(sampling.max_tokens, context - len(request.prompt))
            return SequenceState(request, sampling, limit, self.chat.stop_tokens)

        def more_rows() -> list[SequenceState]:
            # One beyond the context stays in `waiting`, and is answered in the next round.
            waiting.update(new := more())
            return [row for row in map(row_for, new) if not row.done]

        while waiting:
            try:
                for row in self._finished_rows(list(map(row_for, waiting)), more_rows):
                    waiting.remove(row.request)
                    yield row.request, self._sample_of(row)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self._prefixes.clear()
                if self.batch_size == 1:
                    raise NightschoolError(
                        "The device has too little memory for even one sample. "
                        "Lower max_tokens, or choose a smaller model."
                    ) from error
                self.batch_size = max(1, min(self.batch_size, len(waiting)) // 2)
                say(f"Out of memory. Going on with batches of {self.batch_size}.")

    def serve(self, jobs: JobQueue) -> None:
        with torch.no_grad(), self._inference():
            while first := jobs.take(self.batch_size, wait=True):
                self._serve([self._row_of(job) for job in first], jobs)

    @property
    def context(self) -> int:
        return context_length(self.model.config)

    def _sample_of(self, row: SequenceState) -> Sample:
        return Sample(
            tuple(row.tokens),
            self.chat.response(row.tokens),
            "stop" if row.stopped else "length",
            logprobs=tuple(row.logprobs),
        )

    def _row_of(self, job: Job) -> JobRow:
        return JobRow(job, self.context - len(job.request.prompt), self.chat.stop_tokens)

    def _serve(self, rows: list[JobRow], jobs: JobQueue | None) -> None:
        """Finish the rows, and any that join them from `jobs` meanwhile.

        If a forward pass fails, as when memory runs out, each half of the rows goes on apart. So
        only a row that fails alone is given up.
        """
        running = dict.fromkeys(rows)

        def more() -> list[SequenceState]:
            taken = jobs.take(self.batch_size - len(running)) if jobs else []
            running.update(dict.fromkeys(new := [self._row_of(job) for job in taken]))
            return [*new]

        try:
            for row in self._rows([*rows], more, every_step=True):
                running.pop(cast(JobRow, row))
            return
        except Exception as error:  # Handled outside the clause, which keeps the caches alive.
            failure = f"{type(error).__name__}: {error}"
        rows = [row for row in running if not row.done]
        if len(running) == 1 and rows:
            rows[0].job.fail(failure)
            return
        for half in filter(None, (rows[::2], rows[1::2])):
            self._serve(half, None)

    @torch.no_grad()
    def _finished_rows(self, rows: list[SequenceState], more: MoreRows) -> Iterator[SequenceState]:
        yield from (row for row in rows if row.done)
        if rows := [row for row in rows if not row.done]:
            with self._inference():
                yield from self._rows(rows, more, every_step=False)

    @contextmanager
    def _inference(self) -> Iterator[None]:
        training = self.model.training
        self.model.eval()
        narrowed = self.autocast != torch.float32
        try:
            with (
                onednn_inference(self.model),
                without_cudnn_attention(),
                torch.autocast(self.model.device.type, self.autocast)
                if narrowed
                else nullcontext(),
            ):
                yield
        finally:
            self.model.train(training)

    def _rows(
        self, rows: list[SequenceState], more: MoreRows, *, every_step: bool
    ) -> Iterator[SequenceState]:
        if threshold := longrope_threshold(self.model.config):
            return self._short_then_long(rows, threshold)
        return self._sample(rows, more, every_step=every_step)

    def _short_then_long(
        self, rows: Sequence[SequenceState], threshold: int
    ) -> Iterator[SequenceState]:
        """Sample a LongRoPE model. As in `generate`, a row that passes `threshold` is reread."""
        limits = {row: row.limit for row in rows if row.length <= threshold}
        long = [row for row in rows if row not in limits]
        for row in limits:
            row.limit = min(row.limit, threshold + 1 - len(row.request.prompt))
        try:
            with longrope_frequencies(self.model, threshold, long=False):
                for row in self._sample(list(limits)):
                    row.limit = limits[row]
                    if row.done:
                        yield row
                    else:
                        long.append(row)
        finally:  # After a failure, the rows may be tried again.
            for row, limit in limits.items():
                row.limit = limit
        with longrope_frequencies(self.model, threshold, long=True):
            yield from self._sample(long)

    def _sample(
        self, rows: list[SequenceState], more: MoreRows = list, *, every_step: bool = False
    ) -> Iterator[SequenceState]:
        if not rows:
            return iter(())
        model, size = self.model, self.batch_size
        dtype = self.autocast if model.dtype == torch.float32 else model.dtype
        budget = MemoryBudget.of(model.config, model.device, dtype)
        if model.config.model_type in ARCHITECTURES:
            prefixes = None
            # LongRoPE's keys depend on the length of the whole sequence.
            if (scope := rows[0].sampling.scope) and not longrope_threshold(model.config):
                spare = int(SHARE_OF_MEMORY * budget.total)
                prefixes = self._prefixes.setdefault(scope, PrefixCache(spare // budget.per_token))
                budget = replace(budget, total=budget.total - spare)
            batch = ContinuousBatch(model, rows, size, budget, prefixes)
            return batch.finished_rows(more, every_step=every_step)
        return plain_batches(model, rows, size, budget)
