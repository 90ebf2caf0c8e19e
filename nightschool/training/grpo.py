"""RL with verifiable rewards. TRL keeps the loss and the optimiser; the rollouts are ours.

TRL has no public hook for choosing rollouts or advantages, so this module, and no other, overrides
its private methods.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel
from trl import GRPOConfig, GRPOTrainer

from nightschool.chat_format import ChatFormat
from nightschool.config.general import RuntimeSettings
from nightschool.config.training import RlSettings
from nightschool.data.problem import Problem
from nightschool.engines.engine import Engine, Request, Sample, Sampling
from nightschool.errors import NightschoolError
from nightschool.grading.graders import grade
from nightschool.grading.verdict import Verdict
from nightschool.progress import tally
from nightschool.training.batches import PACKABLE, at_labels
from nightschool.training.checkpoints import Checkpoints, Resumable
from nightschool.training.examples import NO_LOSS
from nightschool.training.loop import History, UnchangedError, arguments, on_one_device, train
from nightschool.training.memory import CheckpointWhenNeeded
from nightschool.training.objectives import METHODS, reward
from nightschool.training.order import schedule
from nightschool.training.rollouts import rollout_engine


@dataclass(frozen=True)
class Rollout:
    prompt: tuple[int, ...]
    sample: Sample
    verdict: Verdict


def reinforce(
    model: PreTrainedModel,
    chat: ChatFormat,
    problems: Sequence[Problem],
    settings: RlSettings,
    runtime: RuntimeSettings,
    seed: int,
    checkpoints: Checkpoints | None = None,
) -> History:
    window = max(len(chat.prompt(problem.question)) for problem in problems) + settings.max_tokens
    running = ExitStack()

    def start(policy: Any, accelerator: Any) -> Engine:
        return running.enter_context(rollout_engine(policy, accelerator, chat, runtime, window))

    def build(policy: Any) -> RolloutTrainer:
        return RolloutTrainer(policy, start, chat, problems, settings, runtime, seed)

    try:
        with running:
            return train(model, settings, seed, build, checkpoints)
    except UnchangedError:
        raise NightschoolError(
            "RL changed no weight, which happens when each problem's rollouts all earn the same "
            "reward. Raise rl.rollouts, rl.steps or rl.max_tokens, or set rl.enabled=false."
        ) from None


class RolloutTrainer(Resumable, CheckpointWhenNeeded, GRPOTrainer):  # type: ignore[misc]
    def __init__(
        self,
        policy: torch.nn.Module,
        start_engine: Callable[[Any, Any], Engine],
        chat: ChatFormat,
        problems: Sequence[Problem],
        settings: RlSettings,
        runtime: RuntimeSettings,
        seed: int,
    ) -> None:
        """`start_engine` is given the policy and the accelerator, once there is one."""
        self.chat = chat
        self.problems = problems
        self.settings = settings
        self.method = METHODS[settings.method]
        self.sampling = Sampling(settings.max_tokens, settings.temperature, seed=seed)
        self.drawn: Counter[str] = Counter()
        self._passes: list[dict[str, Any]] = []
        self._sampled_at = -1
        config = GRPOConfig(
            **arguments(settings, runtime, seed, settings.problems_per_step * settings.rollouts),
            max_steps=settings.steps,
            lr_scheduler_type="constant",
            num_generations=settings.rollouts,
            max_completion_length=settings.max_tokens,
            temperature=settings.temperature,
            loss_type=self.method.loss_type,
            beta=0.0,
            disable_dropout=True,
            shuffle_dataset=False,
        )
        order = schedule(
            [p.id for p in problems], settings.steps * settings.problems_per_step, seed
        )
        self.order = order
        super().__init__(
            model=policy,
            args=on_one_device(config),
            train_dataset=Dataset.from_dict({"problem": order}),
            processing_class=chat.tokenizer,
            reward_funcs=reward,  # TRL insists on one, and only the method below would call it.
        )
        self.engine = start_engine(policy, self.accelerator)

    def _prepare_inputs(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        """TRL would shuffle the rollouts. Side by side, a group's can share their prompt."""
        if self._sampled_at != self.state.global_step:
            batch = self._generate_and_score_completions(inputs)
            useless = (batch["advantages"] == 0).int()
            parts = useless.argsort(stable=True).split(self.args.per_device_train_batch_size)
            self._passes = [_rows(batch, part) for part in parts]
            self._sampled_at = self.state.global_step
        passes_made: int = self._step
        return self._passes[passes_made % len(self._passes)]

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        if not self.drawn:  # After a checkpoint, go on with the rollouts that come next.
            for place in self.order[: self.state.global_step * self.settings.problems_per_step]:
                self.drawn[self.problems[place].id] += self.settings.rollouts
        problems = [self.problems[row["problem"]] for row in inputs[:: self.settings.rollouts]]
        groups = self._sample(problems)
        rewards = [
            [reward(each.sample, each.verdict, self.settings.format_reward) for each in group]
            for group in groups
        ]
        advantages = [self.method.advantages(group) for group in rewards]

        rollouts = [rollout for group in groups for rollout in group]
        measures: dict[str, Sequence[float]] = {
            "reward": [value or 0.0 for group in rewards for value in group],
            "accuracy": [rollout.verdict.correct for rollout in rollouts],
            "mean_tokens": [len(rollout.sample.tokens) for rollout in rollouts],
            "informative": [any(group) for group in advantages],
        }
        for name, values in measures.items():
            self._metrics["train"][name].append(fmean(values))
        return self._batch(rollouts, [value for group in advantages for value in group])

    def _sample(self, problems: Sequence[Problem]) -> list[list[Rollout]]:
        groups = []
        for problem in problems:
            prompt, first = self.chat.prompt(problem.question), self.drawn[problem.id]
            self.drawn[problem.id] += self.settings.rollouts
            groups.append([Request(prompt, n) for n in range(first, self.drawn[problem.id])])
        requests = [request for group in groups for request in group]
        samples = dict(self.engine.generate(requests, self.sampling))
        tally["generated"] += len(samples)
        return [
            [Rollout(r.prompt, samples[r], grade(problem, samples[r].text)) for r in group]
            for problem, group in zip(problems, groups, strict=True)
        ]

    def _batch(self, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> dict[str, Any]:
        batch = {"advantages": torch.tensor(advantages)}
        for name, side, lines in (
            ("prompt", "left", [rollout.prompt for rollout in rollouts]),
            ("completion", "right", [rollout.sample.tokens for rollout in rollouts]),
        ):
            ids = [torch.tensor(line, dtype=torch.long) for line in lines]
            batch[f"{name}_ids"] = pad_sequence(ids, True, self.chat.pad_token, side)
            batch[f"{name}_mask"] = pad_sequence(list(map(torch.ones_like, ids)), True, 0, side)
        batch["num_items_in_batch"] = batch["completion_mask"].sum()
        return {name: values.to(self.accelerator.device) for name, values in batch.items()}

    def compute_loss(self, model: torch.nn.Module, inputs: dict[str, Any], **kwargs: Any) -> Any:
        """Leave out the rollouts whose advantage is zero, which add nothing to the gradient."""
        kept = inputs["advantages"] != 0
        if not kept.any() and any(weights.grad is not None for weights in model.parameters()):
            return inputs["advantages"].new_zeros((), requires_grad=True)
        kept[0] |= ~kept.any()  # The optimiser expects a gradient, even one of zeros.
        # Both losses are means over the rows.
        return super().compute_loss(model, _rows(inputs, kept), **kwargs) * kept.float().mean()

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: torch.Tensor, mask: torch.Tensor, width: int, **kwargs: Any
    ) -> Any:
        """TRL's own is fused for a GPU. Elsewhere it computes logits for every prompt and pad."""
        if ids.is_cuda or self.model.config.model_type not in PACKABLE:
            return super()._get_per_token_logps_and_entropies(model, ids, mask, width, **kwargs)
        labels = ids.masked_fill(mask == 0, NO_LOSS)
        labels[:, :-width] = NO_LOSS
        batch = {"input_ids": ids, "attention_mask": mask, "labels": labels}
        tokens, logits = at_labels(model, self.model.config, batch)
        logps = (logits.float() / self.temperature).log_softmax(-1)
        chosen = logps.gather(-1, tokens[:, None])[:, 0]
        entropies = torch.special.entr(logps.detach().exp()).sum(-1)
        scored = mask[:, -width:].bool()
        blank = logps.new_zeros(scored.shape)
        return blank.masked_scatter(scored, chosen), blank.masked_scatter(scored, entropies), None


def _rows(batch: dict[str, Any], which: torch.Tensor) -> dict[str, Any]:
    """Without the padding that none of them needs."""
    rows = {name: values[which] if values.ndim else values for name, values in batch.items()}
    for part in ("prompt", "completion"):
        used = rows[f"{part}_mask"].any(0)
        used[0] |= ~used.any()
        for name in (f"{part}_ids", f"{part}_mask"):
            rows[name] = rows[name][:, used]
    return rows
