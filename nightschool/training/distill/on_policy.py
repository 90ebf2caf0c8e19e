"""On-policy distillation: the student samples, and the teacher scores each sampled token.

TRL supplies the loss and the optimiser. Sampling goes through Nightschool's own engine, in token
ids.
"""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from transformers import PreTrainedModel
from trl import DistillationConfig, DistillationTrainer

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.compression import DistillSettings
from nightschool.core.console import tally
from nightschool.core.errors import InputError
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.onednn import onednn_linear
from nightschool.rollouts.environments.context import longest_prompt
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.training.distributed.shared_engine import SharedEngine
from nightschool.training.rl.rollout_engine import rollout_engine
from nightschool.training.trainer.base import BaseTrainer
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.loop import History, arguments, on_one_device, scheduler, train
from nightschool.training.trainer.micro_batches import MicroBatch
from nightschool.training.trainer.order import schedule
from nightschool.training.trainer.samples import TrainingSample, collate
from nightschool.types.problem import Problem
from nightschool.types.sampling import Engine, Sampling, Tokens
from nightschool.types.trajectory import Trajectory


def fitting_problems(
    problems: Sequence[Problem], chat: ChatFormat, settings: DistillSettings
) -> list[Problem]:
    """The problems whose prompts leave `max_tokens` free within `max_length`."""
    limit = settings.max_length - settings.max_tokens
    if fitting := [each for each in problems if len(chat.prompt(each.messages)) <= limit]:
        return fitting
    raise InputError(
        f"No question leaves room for {settings.max_tokens} tokens within {settings.max_length}. "
        "Raise distill.max_length, or lower distill.max_tokens."
    )


def distill_on_policy(
    student: PreTrainedModel,
    teacher: PreTrainedModel,
    chat: ChatFormat,
    problems: Sequence[Problem],
    settings: DistillSettings,
    runtime: RuntimeSettings,
    seed: int,
    checkpoints: Checkpoints | None = None,
    callbacks: Sequence[Any] = (),
    graders: Graders | None = None,
) -> History:
    """`graders` open the environments that the problems name."""
    _pad_alike(teacher, student)
    steps = math.ceil(settings.epochs * len(problems) / settings.batch_size)
    config = DistillationConfig(
        **arguments(settings, runtime, seed, settings.batch_size),
        **scheduler(steps * settings.batch_size, settings, usual_warmup=0.0),
        max_steps=steps,
        beta=settings.beta,
        temperature=settings.temperature,
        max_completion_length=settings.max_tokens,
        disable_dropout=True,
        shuffle_dataset=False,
    )
    prompts = [chat.prompt(problem.messages) for problem in problems]
    dataset = _visits(prompts, steps * settings.batch_size, seed)
    longest = max(longest_prompt(each, chat, settings.max_tokens) for each in problems)
    window = longest + chat.context_needed(settings.max_tokens)
    # A server holds RL's policy, which has another shape than the student.
    colocated = runtime.model_copy(
        update={"vllm": runtime.vllm.model_copy(update={"server": None})}
    )
    running = ExitStack()

    def build(trained: Any) -> OnPolicyTrainer:
        return OnPolicyTrainer(
            running.enter_context(rollout_engine(student, trained, chat, colocated, window)),
            chat,
            problems,
            graders,
            batch_size=settings.batch_size,
            model=trained,
            teacher_model=teacher,
            args=on_one_device(config),
            train_dataset=dataset,
            processing_class=chat.tokenizer,
            callbacks=list(callbacks),
        )

    with running, onednn_linear(teacher):
        return train(student, settings, runtime, seed, build, checkpoints)


class OnPolicyTrainer(BaseTrainer, DistillationTrainer):  # type: ignore[misc]
    def __init__(
        self,
        engine: SharedEngine,
        chat: ChatFormat,
        problems: Sequence[Problem],
        graders: Graders | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.engine, self.renderer, self.problems = engine, TokenRenderer(chat), problems
        self.graders = graders

    def micro_batches(self, rows: Sequence[dict[str, Any]]) -> list[MicroBatch]:
        episodes = [Episode(self.problems[row["problem"]], row["index"]) for row in rows]
        trajectories = self.engine.run_on_main(lambda engine: self._sample(engine, episodes))
        self.engine.sleep()
        self._metrics["train"]["mean_tokens"].append(fmean(each.length for each in trajectories))
        samples = [row for each in trajectories for row in TrainingSample.rows(each)]
        if not samples:
            raise InputError(f"No episode of this step began: {trajectories[0].verdict.reason}.")
        samples.sort(key=lambda each: len(each.completion))
        tokens = torch.tensor(sum(sum(sample.loss_mask) for sample in samples))
        return [
            collate(part, pad_token=0) | {"num_items_in_batch": tokens, "weight": weight}
            for part, weight in self.shard(samples)
        ]

    def _sample(self, engine: Engine, episodes: Sequence[Episode]) -> list[Trajectory]:
        sampling = Sampling(self.max_completion_length, self.temperature, seed=self.args.seed)
        tally["generated"] += len(episodes)
        return run_episodes(engine, self.renderer, episodes, sampling, self.graders)


def _visits(prompts: Sequence[Tokens], count: int, seed: int) -> Dataset:
    """The training rows in order, each a problem's position and how often it has come up before.

    That count seeds the sample, so a resumed run draws the same samples as an uninterrupted one.
    """
    visits: Counter[int] = Counter()
    rows = []
    for place in schedule(prompts, count, seed):
        rows.append({"problem": place, "index": visits[place]})
        visits[place] += 1
    return Dataset.from_list(rows)


def _pad_alike(teacher: PreTrainedModel, student: PreTrainedModel) -> None:
    """Trim both models' embeddings to one size, since TRL refuses unequal vocabulary sizes."""
    size = min(model.config.get_text_config().vocab_size for model in (teacher, student))
    for model in (teacher, student):
        if model.config.get_text_config().vocab_size > size:
            model.resize_token_embeddings(size)
