"""A reply that is found by searching with a scorer, and comes with a confidence."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.jobs import Job
from nightschool.grading.graders import Graders
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.scorer_format import ScorerInput
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.rollouts.search.plan import PlannedSearch
from nightschool.rollouts.search.strategies import Searcher
from nightschool.rollouts.search.verifier import Response, Verifier
from nightschool.serving.choice import Finished
from nightschool.serving.model import LoadedModel
from nightschool.serving.protocol import ApiError, CompletionRequest
from nightschool.types.message import Message
from nightschool.types.sampling import Request, Sample, Sampling


class _SharedVerifier(Verifier):
    """Runs its model on one thread, since each thread that uses PyTorch keeps its own workers."""

    def __init__(
        self, checkpoint: Checkpoint, runtime: RuntimeSettings, thread: ThreadPoolExecutor
    ) -> None:
        super().__init__(checkpoint, runtime)
        self._thread = thread

    def log_odds(self, inputs: Sequence[ScorerInput]) -> list[list[float]]:
        return self._thread.submit(super().log_odds, inputs).result()


@contextmanager
def with_search(
    model: LoadedModel, search: PlannedSearch, root: Path, runtime: RuntimeSettings
) -> Iterator[LoadedModel]:
    """The model with its scorer, which has been loaded and has scored once."""
    plan = search.plan
    with ThreadPoolExecutor(1, "scorer") as thread, Graders(root) as graders:
        verifier = _SharedVerifier(search.scorer, runtime, thread)
        verifier([Response([Message("user", "What is 2 + 3?")], "5")])
        searcher = Searcher(verifier, graders, plan.settings, plan.seed)
        yield replace(model, search=(plan, searcher))


def _refuse_sampling(request: CompletionRequest) -> None:
    asked = {
        "n": request.n > 1,
        "temperature": request.temperature,
        "top_p": request.top_p < 1,
        "stop": request.stop,
    }
    if name := next(filter(asked.__getitem__, asked), None):
        raise ApiError(
            400,
            f"This server searches for one answer with settings of its own. Leave out {name}.",
            code="unsupported_parameter",
            param=name,
        )


class SearchedChoice:
    """Like `Choice`, but nothing can be read until the search is over.

    To the search it is an engine, which hands each sample to the model's shared batch.
    """

    progress = 0

    def __init__(self, model: LoadedModel, request: CompletionRequest) -> None:
        _refuse_sampling(request)
        self._model, self._request = model, request
        self._jobs: list[Job] = []
        self._is_cancelled = False

    def run(self, _: Sampling) -> Finished:
        assert self._model.search
        (plan, searcher), request = self._model.search, self._request
        limit = {"max_tokens": request.limit} if request.limit else {}
        seed = plan.seed if request.seed is None else request.seed
        searcher = replace(searcher, settings=plan.settings.model_copy(update=limit), seed=seed)
        problem, renderer = plan.posed(request.problem()), TokenRenderer(self._model.chat)
        ((best, score, written, _read),) = searcher.run(self, renderer, [problem], plan.strategy)
        stopped = best.finish == "stop"
        return Finished(best.text, "stop" if stopped else "length", written, plan.judge(score))

    def cancel(self) -> None:
        self._is_cancelled = True
        for job in self._jobs:
            job.cancel()

    def text_so_far(self) -> str:
        return ""

    def generate(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        model = self._model
        limits = (min(sampling.max_tokens, model.context - len(each.prompt)) for each in requests)
        self._jobs = jobs = [
            Job(each, replace(sampling, max_tokens=limit))
            for each, limit in zip(requests, limits, strict=True)
        ]
        for job in jobs:
            if job.sampling.max_tokens > 0 and not self._is_cancelled:
                model.jobs.put(job)
            else:
                job.cancel()
        for job in jobs:
            job.wait()
            tokens = tuple(job.tokens)
            text = model.chat.response(tokens)
            yield job.request, Sample(tokens, text, "stop" if job.stopped else "length")
