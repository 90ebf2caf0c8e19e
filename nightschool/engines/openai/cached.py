"""A served model behind the sample cache."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.core.console import say
from nightschool.core.hashing import digest
from nightschool.core.images import ImageStore
from nightschool.engines.cache import CachedEngine
from nightschool.engines.openai.engine import EndpointEngine
from nightschool.engines.openai.limits import Refusals
from nightschool.engines.openai.protocol import estimated_tokens
from nightschool.types.reasoning import split_reasoning
from nightschool.types.sampling import ChatRequest, Sample, Sampling

_SAMPLER = "endpoint sampler"


class CachedEndpoint(CachedEngine[ChatRequest]):
    """Counts refusals against all the samples that are wanted, the cached ones included.

    A rerun asks the endpoint only for what it refused before, which must not read as a refusal of
    everything.
    """

    def __init__(
        self,
        folder: Path,
        served: ServedModel,
        settings: EndpointSettings,
        images: ImageStore | None = None,
    ) -> None:
        self._served = served
        self._refusals = Refusals(settings.max_refused)
        name = digest(served.model, served.revision, served.extra)
        start = partial(EndpointEngine, served, settings, self._refusals, images)
        super().__init__(folder, name, start, sampler=_SAMPLER)
        self._second_tries = CachedEngine(folder, digest(name, 2), self.started, sampler=_SAMPLER)

    def generate(
        self, requests: Sequence[ChatRequest], sampling: Sampling
    ) -> Iterator[tuple[ChatRequest, Sample]]:
        refusals, before = self._refusals, self._refusals.count
        refusals.wanted += len(set(requests))
        for request, sample in self._with_second_tries(requests, sampling):
            # The cache may hold a paid sample with text and a length of 0, which no filter passes.
            yield request, replace(sample, counted=sample.counted or estimated_tokens(sample.text))
        if refusals.count > before:
            say(
                f"{self._served.model} has refused {refusals.count:,} of {refusals.wanted:,} "
                "samples, which are skipped."
            )

    def count_reused(self, samples: int) -> None:
        self._refusals.wanted += samples
        super().count_reused(samples)

    def close(self) -> None:
        self._second_tries.close()
        super().close()

    def _with_second_tries(
        self, requests: Sequence[ChatRequest], sampling: Sampling
    ) -> Iterator[tuple[ChatRequest, Sample]]:
        """Ask once more for each sample that is finished and has no answer.

        Nightschool 0.1 cached aborted replies as finished, and this is the only sign of one. Second
        tries have a cache of their own, so that a model that gives no answer is not paid each run.
        """
        unanswered = []
        for request, sample in super().generate(requests, sampling):
            if sample.finish == "stop" and not split_reasoning(sample.text)[1].strip():
                unanswered.append(request)
            else:
                yield request, sample
        if unanswered:
            yield from self._second_tries.generate(unanswered, sampling)
