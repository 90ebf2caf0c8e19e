"""On-policy distillation: the student writes, and the teacher scores each token that it wrote.

TRL keeps the loss and the optimiser. The sampling is ours, in token ids and through the engine.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel
from trl import DistillationConfig, DistillationTrainer

from nightschool.config.compression import DistillSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.console import tally
from nightschool.core.errors import InputError
from nightschool.engines.torch.engine import TorchEngine
from nightschool.models.chat_template import ChatFormat, Target, Tokens
from nightschool.models.onednn import onednn_linear
from nightschool.training.distributed.fsdp import GatheringEngine, is_sharded
from nightschool.training.distributed.shared_engine import SharedEngine
from nightschool.training.trainer.base import BaseTrainer
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.loop import History, arguments, on_one_device, train
from nightschool.training.trainer.micro_batches import MicroBatch
from nightschool.training.trainer.order import schedule
from nightschool.types.sampling import Engine, Request, Sample, Sampling


def fitting_prompts(
    questions: Sequence[str], chat: ChatFormat, settings: DistillSettings
) -> list[Tokens]:
    room = settings.max_length - settings.max_tokens
    if prompts := [prompt for prompt in map(chat.prompt, questions) if len(prompt) <= room]:
        return prompts
    raise InputError(
        f"No question leaves room for {settings.max_tokens} tokens within {settings.max_length}. "
        "Raise distill.max_length, or lower distill.max_tokens."
    )


def distill_on_policy(
    student: PreTrainedModel,
    teacher: PreTrainedModel,
    chat: ChatFormat,
    prompts: Sequence[Tokens],
    settings: DistillSettings,
    runtime: RuntimeSettings,
    seed: int,
    checkpoints: Checkpoints | None = None,
) -> History:
    _pad_alike(teacher, student)
    steps = math.ceil(settings.epochs * len(prompts) / settings.batch_size)
    config = DistillationConfig(
        **arguments(settings, runtime, seed, settings.batch_size),
        max_steps=steps,
        lr_scheduler_type="linear",
        beta=settings.beta,
        temperature=settings.temperature,
        max_completion_length=settings.max_tokens,
        disable_dropout=True,
        shuffle_dataset=False,
    )
    dataset = _requests(prompts, steps * settings.batch_size, seed)

    def build(trained: Any) -> OnPolicyTrainer:
        # vLLM would load the student's folder, and a pruned student is not what is in it.
        engine: Engine = TorchEngine(student, chat, runtime.batch_size)
        if is_sharded(settings, runtime):
            engine = GatheringEngine(engine, trained, student)
        return OnPolicyTrainer(
            SharedEngine(engine),
            chat,
            batch_size=settings.batch_size,
            model=trained,
            teacher_model=teacher,
            args=on_one_device(config),
            train_dataset=dataset,
            processing_class=chat.tokenizer,
        )

    with onednn_linear(teacher):
        return train(student, settings, runtime, seed, build, checkpoints)


class OnPolicyTrainer(BaseTrainer, DistillationTrainer):  # type: ignore[misc]
    def __init__(self, engine: SharedEngine, chat: ChatFormat, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.engine, self.chat = engine, chat

    def passes(self, rows: Sequence[dict[str, Any]]) -> list[MicroBatch]:
        requests = [Request(tuple(row["tokens"]), row["index"]) for row in rows]
        samples = self.engine.led(lambda engine: self._sample(engine, requests))
        self._metrics["train"]["mean_tokens"].append(fmean(s.length for s in samples.values()))
        written = [(r.prompt, Target(samples[r].tokens, samples[r].given)) for r in requests]
        written.sort(key=lambda each: len(each[1].tokens))
        tokens = torch.tensor(sum(sum(target.own) for _, target in written))
        return [
            _tensors(part) | {"num_items_in_batch": tokens, "weight": weight}
            for part, weight in self.dealt(written)
        ]

    def _sample(self, engine: Engine, requests: Sequence[Request]) -> dict[Request, Sample]:
        sampling = Sampling(self.max_completion_length, self.temperature, seed=self.args.seed)
        samples = dict(self.chat.with_tools(engine).generate(requests, sampling))
        tally["generated"] += len(samples)
        return samples


def _tensors(rows: Sequence[tuple[Tokens, Target]]) -> MicroBatch:
    batch = {"tool_mask": pad_sequence([torch.tensor(row.own).long() for _, row in rows], True)}
    for name, side, lines in (
        ("prompt", "left", [prompt for prompt, _ in rows]),
        ("completion", "right", [target.tokens for _, target in rows]),
    ):
        ids = [torch.tensor(line, dtype=torch.long) for line in lines]
        batch[f"{name}_ids"] = pad_sequence(ids, True, 0, side)
        batch[f"{name}_mask"] = pad_sequence(list(map(torch.ones_like, ids)), True, 0, side)
    return batch


def _requests(prompts: Sequence[Tokens], count: int, seed: int) -> Dataset:
    """Each visit to a prompt has its own index, so a resumed run draws what a whole one would."""
    visits: Counter[int] = Counter()
    rows = []
    for place in schedule(prompts, count, seed):
        rows.append({"tokens": prompts[place], "index": visits[place]})
        visits[place] += 1
    return Dataset.from_list(rows)


def _pad_alike(teacher: PreTrainedModel, student: PreTrainedModel) -> None:
    """Models of one family may pad the same vocabulary to different sizes, which TRL refuses."""
    size = min(model.config.get_text_config().vocab_size for model in (teacher, student))
    for model in (teacher, student):
        if model.config.get_text_config().vocab_size > size:
            model.resize_token_embeddings(size)
