"""Asking judge models for verdicts, in batches and through the sample cache."""

import gc
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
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
from nightschool.grading.base import changed_since_ingest
from nightschool.grading.graders import Graders
from nightschool.grading.judge import judging, prompts, ruling, unreadable, verdict_of
from nightschool.models.checkpoint import named_checkpoint
from nightschool.rollouts.policy import Policy, open_policy
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sample, Sampling
from nightschool.types.verdict import Verdict

PATIENCE = 8
"""The run fails if a judge gives this many replies without a single readable verdict."""

_log = logging.getLogger(__name__)


def open_graders(workspace: Workspace, runtime: RuntimeSettings) -> Graders:
    """The graders of a workspace, able to ask its judge models. Use them in a `with` block."""
    return Graders(workspace.root, JudgeModels(workspace, runtime))


def beside_the_policy(runtime: RuntimeSettings) -> RuntimeSettings:
    """The runtime for a judge: the cluster's workers that the policy leaves free, or this process.

    A training rank always runs its judge in its own process, since the workers that seem free may
    be the other ranks.
    """
    if runtime.ray_address and "RANK" not in os.environ:
        nodes = survey(runtime)
        policy = lay_out(nodes, runtime)
        capacity = lay_out(nodes, _with_workers(runtime, None, policy.threads)).workers
        if spare := capacity - policy.workers:
            return _with_workers(runtime, spare, policy.threads)
    vllm = runtime.vllm.model_copy(update={"memory": runtime.vllm.judge_memory})
    return runtime.model_copy(update={"ray_address": None, "vllm": vllm})


def _with_workers(runtime: RuntimeSettings, workers: int | None, threads: int) -> RuntimeSettings:
    cluster = runtime.cluster.model_copy(update={"workers": workers, "threads": threads})
    return runtime.model_copy(update={"cluster": cluster})


class JudgeModels:
    """The judge models that problems name. Each stays open until `close`, as RL asks every step."""

    def __init__(self, workspace: Workspace, runtime: RuntimeSettings) -> None:
        self._workspace, self._runtime = workspace, runtime
        self._judges: dict[tuple[str, str | None], Judge] = {}
        self._policies = ExitStack()

    def __reduce__(self) -> tuple[Any, ...]:
        return JudgeModels, (self._workspace, self._runtime)

    def __call__(self, answers: Sequence[tuple[Problem, str]]) -> list[Verdict]:
        batches: defaultdict[tuple[Judge, int], list[int]] = defaultdict(list)
        for place, (problem, _) in enumerate(answers):
            settings = judging(problem)
            judge = self._judge(settings, problem.extra.get("hash"))
            batches[judge, settings.max_tokens].append(place)
        verdicts = {}
        for (judge, max_tokens), places in batches.items():
            asked = {place: prompts(*answers[place]) for place in places}
            replies = judge.ask([prompt for each in asked.values() for prompt in each], max_tokens)
            for place, each in asked.items():
                verdicts[place] = verdict_of(*answers[place], [replies[prompt] for prompt in each])
        return [verdicts[place] for place in range(len(answers))]

    def converse(
        self,
        model: str | ServedModel,
        content: str | None,
        conversations: Sequence[tuple[Sequence[Message], int]],
        sampling: Sampling,
    ) -> list[Sample]:
        user = self._judge(Judging(model=model), content, "simulated user")
        return user.draw(conversations, sampling)

    def close(self) -> None:
        self._policies.close()
        if self._judges:
            self._judges.clear()
            gc.collect()

    def _judge(self, settings: Judging, content: str | None, role: str = "judge") -> "Judge":
        key = settings.model_dump_json(include={"model"}), content
        if key not in self._judges:
            self._judges[key] = self._open(settings.model, content, role)
        return self._judges[key]

    def _open(self, model: str | ServedModel | None, content: str | None, role: str) -> "Judge":
        """Open a judge model. `content` is the hash that it had when its problems were read."""
        if model is None:
            raise InputError(
                "The judge grader needs a model. Name one in the source's judge.model."
            )
        workspace, no_system = self._workspace, PromptSettings(system="")
        if isinstance(model, ServedModel):
            require_url(role, model, self._runtime.endpoint)
            name, policy = model.model, open_policy(workspace, model, no_system, self._runtime)
        else:
            checkpoint = named_checkpoint(workspace, model)
            if content and content != checkpoint.content:
                raise changed_since_ingest(f"The {role} {model}")
            runtime = beside_the_policy(self._runtime)
            name, policy = model, open_policy(workspace, checkpoint, no_system, runtime)
        return Judge(name, self._policies.enter_context(policy))


class Judge:
    """One judge model. It fails early if its first replies hold no readable verdict."""

    def __init__(self, name: str, policy: Policy[Any]) -> None:
        self._name, self._policy = name, policy
        self._unanswered: set[str] = set()
        self._has_ruled = False

    def ask(self, asked: Sequence[str], max_tokens: int) -> dict[str, Sample]:
        asked = list(dict.fromkeys(asked))
        # Send a few prompts first, so that an unusable judge is found before it is paid for the
        # whole batch. They are spread out, since adjacent prompts are about the same problem.
        trial = [] if self._has_ruled else asked[:: max(1, len(asked) // PATIENCE)][:PATIENCE]
        with progress("judging", len(asked)) as advance:
            replies: dict[str, Sample] = {}
            for batch in filter(None, (trial, [each for each in asked if each not in trial])):
                alone = [([Message("user", prompt)], 0) for prompt in batch]
                drawn = self.draw(alone, Sampling(max_tokens, temperature=0.0), advance)
                replies |= self._checked(dict(zip(batch, drawn, strict=True)))
        return replies

    def draw(
        self,
        conversations: Sequence[tuple[Sequence[Message], int]],
        sampling: Sampling,
        advance: Callable[[int], None] = lambda _: None,
    ) -> list[Sample]:
        """A reply to each conversation, which comes with the index of its sample."""
        render = self._policy.renderer.request
        requests = [replace(render(each), index=index) for each, index in conversations]
        before, drawn = tally.copy(), {}
        try:
            for request, sample in self._policy.engine.generate(requests, sampling):
                drawn[request] = sample
                advance(1)
        finally:  # The tally counts the samples of the model being judged, and not the judge's.
            own = tally - before
            tally.subtract(own)
        if own["generated"]:
            _log.info(
                "%s judged %d, and %d were cached.", self._name, own["generated"], own["reused"]
            )
        return [drawn[request] for request in requests]

    def _checked(self, replies: dict[str, Sample]) -> dict[str, Sample]:
        # A refusal says nothing about the judge's ability, and the endpoint limits their share.
        written = {prompt: reply for prompt, reply in replies.items() if reply.finish != "refused"}
        self._has_ruled |= any(ruling(reply) is not None for reply in written.values())
        if not self._has_ruled:
            self._unanswered.update(written)
            if written and len(self._unanswered) >= PATIENCE:
                raise InputError(
                    f"None of {len(self._unanswered)} replies from {self._name} holds a verdict. "
                    f"In the last, {unreadable([*written.values()][-1])}. Under the source's "
                    "judge, name a stronger model, raise max_tokens or change prompt."
                )
        return replies
