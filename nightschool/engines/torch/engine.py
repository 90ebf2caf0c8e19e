"""The engine that runs a transformers model in this process."""

import sys
from collections.abc import Iterator, Sequence

import torch
from transformers import PreTrainedModel

from nightschool.core.console import say
from nightschool.core.errors import NightschoolError
from nightschool.engines.torch.continuous_batching import ContinuousBatch
from nightschool.engines.torch.hf_generate import plain_batches
from nightschool.engines.torch.kv_cache import ARCHITECTURES
from nightschool.engines.torch.sequence import SequenceState
from nightschool.models.chat_template import ChatFormat
from nightschool.models.device import without_cudnn_attention
from nightschool.models.onednn import onednn_inference
from nightschool.types.sampling import Request, Sample, Sampling


class TorchEngine:
    """Samples from the model's weights as they are now, so it also serves one in training."""

    def __init__(self, model: PreTrainedModel, chat: ChatFormat, batch_size: int) -> None:
        self.model = model
        self.chat = chat
        self.batch_size = batch_size

    def generate(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        waiting = set(requests)
        while waiting:
            try:
                for row in self._finished_rows(list(waiting), sampling):
                    waiting.remove(row.request)
                    text = self.chat.response(row.tokens)
                    sample = Sample(tuple(row.tokens), text, "stop" if row.stopped else "length")
                    yield row.request, sample
            except torch.OutOfMemoryError as error:
                if self.batch_size == 1:
                    raise NightschoolError(
                        "The device has too little memory for even one sample. "
                        "Lower max_tokens, or choose a smaller model."
                    ) from error
                self.batch_size = max(1, min(self.batch_size, len(waiting)) // 2)
                say(f"Out of memory. Going on with batches of {self.batch_size}.")

    @torch.no_grad()
    def _finished_rows(
        self, requests: list[Request], sampling: Sampling
    ) -> Iterator[SequenceState]:
        context = getattr(self.model.config, "max_position_embeddings", sys.maxsize)
        # Longest first, so that batches have similar lengths and run out of memory early if at all.
        requests.sort(key=lambda request: (-len(request.prompt), request.prompt, request.index))
        rows = []
        for request in requests:
            limit = min(sampling.max_tokens, context - len(request.prompt))
            row = SequenceState(request, sampling.seed, limit, self.chat.stop_tokens)
            if row.done:
                yield row
            else:
                rows.append(row)
        if not rows:
            return
        training = self.model.training
        self.model.eval()
        try:
            with onednn_inference(self.model), without_cudnn_attention():
                if self.model.config.model_type in ARCHITECTURES:
                    batch = ContinuousBatch(self.model, rows, sampling, self.batch_size)
                    yield from batch.finished_rows()
                else:
                    yield from plain_batches(self.model, rows, sampling, self.batch_size)
        finally:
            self.model.train(training)
