"""The engine that runs a transformers model in this process."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import torch
from transformers import PreTrainedModel

from nightschool.core.console import say
from nightschool.core.errors import NightschoolError
from nightschool.engines.refill import More
from nightschool.engines.torch.continuous_batching import ContinuousBatch
from nightschool.engines.torch.hf_generate import plain_batches
from nightschool.engines.torch.kv_cache import ARCHITECTURES
from nightschool.engines.torch.longrope import longrope_frequencies
from nightschool.engines.torch.memory import MemoryBudget
from nightschool.engines.torch.sequence import MoreRows, SequenceState
from nightschool.models.chat_template import ChatFormat
from nightschool.models.context import context_length, longrope_threshold
from nightschool.models.device import is_out_of_memory, without_cudnn_attention
from nightschool.models.onednn import onednn_inference
from nightschool.types.sampling import Request, Sample, Sampling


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

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, more: More = tuple
    ) -> Iterator[tuple[Request, Sample]]:
        waiting, context = set(requests), context_length(self.model.config)

        def row_for(request: Request) -> SequenceState:
            limit = min(sampling.max_tokens, context - len(request.prompt))
            return SequenceState(request, sampling.seed, limit, self.chat.stop_tokens)

        def more_rows() -> list[SequenceState]:
            # One beyond the context stays in `waiting`, and is answered in the next round.
            waiting.update(new := more())
            return [row for row in map(row_for, new) if not row.done]

        while waiting:
            try:
                for row in self._finished_rows(list(map(row_for, waiting)), sampling, more_rows):
                    waiting.remove(row.request)
                    text = self.chat.response(row.tokens)
                    sample = Sample(tuple(row.tokens), text, "stop" if row.stopped else "length")
                    yield row.request, sample
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.batch_size == 1:
                    raise NightschoolError(
                        "The device has too little memory for even one sample. "
                        "Lower max_tokens, or choose a smaller model."
                    ) from error
                self.batch_size = max(1, min(self.batch_size, len(waiting)) // 2)
                say(f"Out of memory. Going on with batches of {self.batch_size}.")

    @torch.no_grad()
    def _finished_rows(
        self, rows: list[SequenceState], sampling: Sampling, more: MoreRows
    ) -> Iterator[SequenceState]:
        yield from (row for row in rows if row.done)
        rows = [row for row in rows if not row.done]
        if not rows:
            return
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
                if threshold := longrope_threshold(self.model.config):
                    yield from self._short_then_long(rows, sampling, threshold)
                else:
                    yield from self._sample(rows, sampling, more)
        finally:
            self.model.train(training)

    def _short_then_long(
        self, rows: Sequence[SequenceState], sampling: Sampling, threshold: int
    ) -> Iterator[SequenceState]:
        """Sample a LongRoPE model. As in `generate`, a row that passes `threshold` is reread."""
        limits = {row: row.limit for row in rows if row.length <= threshold}
        long = [row for row in rows if row not in limits]
        for row in limits:
            row.limit = min(row.limit, threshold + 1 - row.length)
        with longrope_frequencies(self.model, threshold, long=False):
            for row in self._sample(list(limits), sampling):
                row.limit = limits[row]
                if row.done:
                    yield row
                else:
                    long.append(row)
        with longrope_frequencies(self.model, threshold, long=True):
            yield from self._sample(long, sampling)

    def _sample(
        self, rows: list[SequenceState], sampling: Sampling, more: MoreRows = list
    ) -> Iterator[SequenceState]:
        if not rows:
            return iter(())
        model, size = self.model, self.batch_size
        dtype = self.autocast if model.dtype == torch.float32 else model.dtype
        budget = MemoryBudget.of(model.config, model.device, dtype)
        if model.config.model_type in ARCHITECTURES:
            return ContinuousBatch(model, rows, sampling, size, budget).finished_rows(more)
        return plain_batches(model, rows, sampling, size, budget)
