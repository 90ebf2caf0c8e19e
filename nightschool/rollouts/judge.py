"""Putting answers to the judges' models, in batches and through the sample cache."""

import gc
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from nightschool.cluster.nodes import survey
from nightschool.cluster.placement import lay_out
from nightschool.config.endpoint import ServedModel
from nightschool.config.general import PromptSettings
from nightschool.config.judge import Judging, require_url
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.console import progress, tally
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.grading.context import changed_since_ingest, here, runtime_of
from nightschool.grading.judge import judging, prompts, ruling, unreadable, verdict_of
from nightschool.models.checkpoint import named_checkpoint
from nightschool.rollouts.policy import BasePolicy, Policy
from nightschool.rollouts.served import ServedPolicy
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sample, Sampling
from nightschool.types.verdict import Verdict


def beside_the_policy(runtime: RuntimeSettings) -> RuntimeSettings:
    """On the workers that a cluster has room for beyond the policy's, or else in this process.

    A training rank keeps its judge to itself, since the spare workers may be the other ranks.
    """
    if runtime.ray_address and "RANK" not in os.environ:
        nodes = survey(runtime)
        policy = lay_out(nodes, runtime)
        room = lay_out(nodes, _with_workers(runtime, None, policy.threads)).workers
        if spare := room - policy.workers:
            return _with_workers(runtime, spare, policy.threads)
    vllm = runtime.vllm.model_copy(update={"memory": runtime.vllm.judge_memory})
    return runtime.model_copy(update={"ray_address": None, "vllm": vllm})


def _with_workers(runtime: RuntimeSettings, workers: int | None, threads: int) -> RuntimeSettings:
    cluster = runtime.cluster.model_copy(update={"workers": workers, "threads": threads})
    return runtime.model_copy(update={"cluster": cluster})


PATIENCE = 8
"""A judge that has given this many replies, and not one verdict, stops the work."""

_log = logging.getLogger(__name__)


def hear(cases: Sequence[tuple[Problem, str]]) -> list[Verdict]:
    """The verdict on each problem's answer."""
    workspace = here()
    batches: defaultdict[tuple[Judge, int], list[int]] = defaultdict(list)
    for place, (problem, _) in enumerate(cases):
        settings = judging(problem)
        model = settings.model_dump_json(include={"model"})
        judge = _judge(workspace, model, problem.extra.get("hash"))
        batches[judge, settings.max_tokens].append(place)
    verdicts = {}
    for (judge, max_tokens), places in batches.items():
        asked = {place: prompts(*cases[place]) for place in places}
        replies = judge.ask([prompt for each in asked.values() for prompt in each], max_tokens)
        for place, each in asked.items():
            verdicts[place] = verdict_of(*cases[place], [replies[prompt] for prompt in each])
    return [verdicts[place] for place in range(len(cases))]


def dismiss() -> None:
    _judge.cache_clear()
    gc.collect()


class Judge:
    def __init__(self, name: str, solver: BasePolicy[Any]) -> None:
        self._name, self._solver = name, solver
        self._unanswered: set[str] = set()
        self._has_ruled = False

    def ask(self, asked: Sequence[str], max_tokens: int) -> dict[str, Sample]:
        asked = list(dict.fromkeys(asked))
        # A few go first, so that a judge that cannot do the work is not paid for all of it.
        # They are spread out, since neighbours are answers to one problem.
        trial = [] if self._has_ruled else asked[:: max(1, len(asked) // PATIENCE)][:PATIENCE]
        with progress("judging", len(asked)) as advance:
            replies: dict[str, Sample] = {}
            for batch in filter(None, (trial, [each for each in asked if each not in trial])):
                replies |= self._checked(self._draw(batch, max_tokens, advance))
        return replies

    def _draw(
        self, asked: Sequence[str], max_tokens: int, advance: Callable[[int], None]
    ) -> dict[str, Sample]:
        requests = {prompt: self._solver.request(prompt, ()) for prompt in asked}
        greedy, policy, drawn = Sampling(max_tokens, temperature=0.0), tally.copy(), {}
        try:
            for request, sample in self._solver.engine.generate([*requests.values()], greedy):
                drawn[request] = sample
                advance(1)
        finally:  # The tally is of the policy's samples.
            own = tally - policy
            tally.subtract(own)
        if own["generated"]:
            _log.info(
                "%s judged %d, and %d were cached.", self._name, own["generated"], own["reused"]
            )
        return {prompt: drawn[request] for prompt, request in requests.items()}

    def _checked(self, replies: dict[str, Sample]) -> dict[str, Sample]:
        self._has_ruled |= any(ruling(reply) is not None for reply in replies.values())
        if not self._has_ruled:
            self._unanswered.update(replies)
            if len(self._unanswered) >= PATIENCE:
                raise InputError(
                    f"None of {len(self._unanswered)} replies from {self._name} holds a verdict. "
                    f"In the last, {unreadable([*replies.values()][-1])}. Under the source's "
                    "judge, name a stronger model, raise max_tokens or change prompt."
                )
        return replies


@cache
def _judge(workspace: Workspace, settings: str, content: str | None) -> Judge:
    """Kept until it is dismissed, since RL asks at every step."""
    model = Judging.model_validate_json(settings).model
    runtime, no_system = runtime_of(workspace), PromptSettings(system="")
    if model is None:
        raise InputError("The judge grader needs a model. Name one in the source's judge.model.")
    if isinstance(model, ServedModel):
        require_url("judge", model, runtime.endpoint)
        return Judge(model.model, ServedPolicy(workspace, model, no_system, runtime.endpoint))
    checkpoint = named_checkpoint(workspace, model)
    if content and content != checkpoint.content:
        raise changed_since_ingest(f"The judge {model}")
    return Judge(model, Policy(workspace, checkpoint, no_system, beside_the_policy(runtime)))
