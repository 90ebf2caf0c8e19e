"""What runs in a sampling worker's process."""

import os
import time
from collections.abc import Iterator, Sequence

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.host import share_cores
from nightschool.core.telemetry import disable_telemetry
from nightschool.engines.ray.model_transfer import SharedModel
from nightschool.types.sampling import Request, Sample, Sampling

Samples = list[tuple[Request, Sample]]


class Sampler:
    def placed(self) -> None:
        """Do nothing. A reply shows that Ray has placed the worker."""

    def load(
        self,
        model: SharedModel,
        stop_tokens: tuple[int, ...],
        runtime: RuntimeSettings,
        threads: int,
        int8: bool = False,
    ) -> None:
        disable_telemetry()
        share_cores()
        os.environ.setdefault("TQDM_DISABLE", "1")
        import torch

        from nightschool.engines.choose_local_engine import start_local_engine
        from nightschool.models.chat.chat_template import ChatFormat

        torch.set_num_threads(threads)
        checkpoint = model.fetch()
        chat = ChatFormat.load(checkpoint, "")
        chat.stop_tokens = stop_tokens
        self._engine = start_local_engine(checkpoint, chat, runtime, int8=int8)

    def begin(self, requests: Sequence[Request], sampling: Sampling, seconds: float) -> Samples:
        """Abandon any earlier batch, start this one, and return its first samples."""
        self._sampling, self._waiting = sampling, list[Request]()
        self._batch: Iterator[tuple[Request, Sample]] = iter(())
        return self.resume(requests, seconds)

    def resume(self, more: Sequence[Request], seconds: float) -> Samples:
        """Add `more` to the batch, and return new samples once `seconds` have passed or it ends."""
        self._waiting += more
        finished, deadline = [], time.monotonic() + seconds
        while True:
            for pair in self._batch:
                finished.append(pair)
                if time.monotonic() >= deadline:
                    return finished
            if not self._waiting:
                return finished
            self._batch = self._engine.generate(self._take(), self._sampling, self._take)

    def _take(self) -> list[Request]:
        taken, self._waiting = self._waiting, []
        return taken
