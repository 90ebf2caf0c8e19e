"""Timing models against the first of them, in one process: whole answers, and batches."""

import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import EvaluateSettings
from nightschool.core.console import say
from nightschool.core.hashing import digest
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.evaluation.trials import TimedModel, Times, interleaved, plan_trials, summary
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.shape import ModelShape
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import GgufFile, open_policy
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sampling

FEWEST_TRIALS = 2
"""One trial would have no spread."""

CANDIDATES = 256
"""The questions are chosen among this many problems, by the lengths of the models' answers."""

CPU_BATCH, CPU_BATCH_TOKENS = 16, 16
"""A batch's requests on a CPU, and the tokens of each. More would take minutes on a laptop."""

GPU_BATCH_TOKENS = 64

_BYTES_A_WEIGHT = {"cpu": 8, "cuda": 4, "mps": 4}
"""The memory allowed for a running model. A CPU holds each weight twice, in fp32."""

_WARM_UP = Problem("1", "")
"""An engine's first question, which is not timed and so spends no held-out prompt."""


class PromptedModel(NamedTuple):
    model: Checkpoint | GgufFile
    prompt: PromptSettings


def _memory(model: Checkpoint | GgufFile, device: str) -> int:
    """llama.cpp runs a file as it is, while the embedded engine unpacks a quantized model."""
    weights = 0 if isinstance(model, GgufFile) else ModelShape.of(model.config()).weights
    return max(2 * model.size(), _BYTES_A_WEIGHT[device] * weights)


@dataclass(frozen=True)
class Timer:
    workspace: Workspace
    settings: EvaluateSettings
    seed: int
    runtime: RuntimeSettings

    def remembered(
        self, base: Checkpoint, name: str, final: PromptedModel, problems: Iterable[Problem]
    ) -> dict[str, Any] | None:
        """Time `final` against the base model once on each machine, so that reruns agree."""
        asked = self._askable(problems)
        models = {"base": PromptedModel(base, final.prompt), name: final}
        with open_policy(self.workspace, *final, self.runtime) as policy:
            key = (
                ("timing", name, base.content, final.prompt.model_dump(mode="json")),
                (self._sampling.effective().key, self._trials, self.runtime.batch_size),
                (policy.machine(), policy.sampled_with(), self.runtime.engine, self.runtime.device),
                digest([(each.id, each.extra) if each.is_episode else each.id for each in asked]),
            )
            # This policy's engine is never started, so a stored result is not refreshed.
            timing: dict[str, Any] | None = policy.engine.recorded(
                key, lambda: self.measured(models, asked)
            )
        return timing

    def measured(
        self, models: Mapping[str, PromptedModel], problems: Iterable[Problem]
    ) -> dict[str, Any] | None:
        """The `timing` of metrics.json, or None if no problem gets an answer from every model.

        Every engine is started anew, since llama.cpp and vLLM remember the prompts that they read.
        """
        # Imported late, so that a stage whose samples and times are known imports no torch.
        from nightschool.engines.choose_engine import machine
        from nightschool.models.device import choose_device, free_memory

        if not (asked := self._askable(problems)):
            return None
        lengths, conditions = [], {}
        for name, each in models.items():
            with (
                open_policy(self.workspace, *each, self.runtime) as policy,
                open_graders(self.workspace, self.runtime) as graders,
            ):
                groups = policy.sample(
                    asked[:CANDIDATES], self.settings, self.seed, graders=graders
                )
                lengths.append([answer.length for (answer,) in groups])
                conditions[name] = policy.sampled_with()

        device, batch, tokens = (
            choose_device(self.runtime),
            self.runtime.batch_size,
            GPU_BATCH_TOKENS,
        )
        if device.type == "cpu":
            batch, tokens = min(batch, CPU_BATCH), CPU_BATCH_TOKENS
        if not (trials := plan_trials(asked, lengths, self._trials, batch)):
            return None

        gc.collect()  # An earlier engine in a reference cycle would still hold its memory.
        needed = sum(_memory(each.model, device.type) for each in models.values())
        fit = needed < free_memory(device)
        # vLLM takes nearly all of a GPU's memory, whatever the size of its model.
        together = fit and all(each["engine"] != "vllm" for each in conditions.values())
        say(f"Timing {', '.join(map(printable, models))} in {len(trials)} trials.")
        times: dict[str, list[Times]] = {}
        for names in [list(models)] if together else [[name] for name in models]:
            with ExitStack() as stack:
                running = {n: stack.enter_context(self._running(models[n], tokens)) for n in names}
                times |= interleaved(running, trials, _WARM_UP)
            del running
            gc.collect()

        first = next(iter(models))
        return {
            "trials": len(trials),
            "interleaved": together,
            "questions": sum(len(trial.questions) for trial in trials),
            "batch": len(trials[0].batch),
            "batch_tokens": min(tokens, self.settings.max_tokens),
            "machine": machine(),
            "models": {
                name: summary(times[name], None if name == first else times[first])
                | conditions[name]
                for name in models
            },
        }

    @property
    def _trials(self) -> int:
        return max(FEWEST_TRIALS, self.settings.speed_trials)

    @property
    def _sampling(self) -> Sampling:
        how = self.settings
        return Sampling(how.max_tokens, how.temperature, how.top_p, self.seed)

    def _askable(self, problems: Iterable[Problem]) -> Sequence[Problem]:
        """As many problems as the trials can use. A demonstration is never answered."""
        most = CANDIDATES + self._trials * self.runtime.batch_size
        return list(islice((each for each in problems if not each.is_demonstration), most))

    @contextmanager
    def _running(self, each: PromptedModel, batch_tokens: int) -> Iterator[TimedModel]:
        from nightschool.engines.torch.engine import TorchEngine
        from nightschool.models.onednn import onednn_inference

        with (
            open_policy(self.workspace, *each, self.runtime) as policy,
            open_graders(self.workspace, self.runtime) as graders,
        ):
            engine = policy.engine.started()
            # As in a server, the weights are laid out once, and not again for each answer.
            with (
                onednn_inference(engine.model) if isinstance(engine, TorchEngine) else nullcontext()
            ):
                yield TimedModel(
                    engine, policy.renderer, self._sampling, batch_tokens, graders=graders
                )
