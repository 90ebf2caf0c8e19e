"""Supervised fine-tuning, by TRL."""

import math
from collections.abc import Callable
from typing import Any

from datasets import Dataset
from transformers import PreTrainedModel
from trl import SFTConfig

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import Supervised
from nightschool.models.chat_template import ChatFormat
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.completions import CompletionTrainer
from nightschool.training.trainer.examples import Example
from nightschool.training.trainer.loop import History, arguments, on_one_device, one_pass, train
from nightschool.training.trainer.order import by_length_within_steps, schedule


def fine_tune(
    model: PreTrainedModel,
    chat: ChatFormat,
    examples: list[Example],
    settings: Supervised,
    runtime: RuntimeSettings,
    seed: int,
    trainer: Callable[..., Any] = CompletionTrainer,
    checkpoints: Checkpoints | None = None,
) -> History:
    tokens = [example["input_ids"] for example in examples]
    order = schedule(tokens, math.ceil(settings.epochs * len(examples)), seed)
    order = by_length_within_steps(order, list(map(len, tokens)), settings.batch_size)
    config = SFTConfig(
        **arguments(settings, runtime, seed, settings.batch_size),
        **one_pass(len(order), settings.batch_size),
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    dataset = Dataset.from_list(examples).select(order)
    return train(
        model,
        settings,
        runtime,
        seed,
        lambda trained: trainer(
            model=trained,
            batch_size=settings.batch_size,
            args=on_one_device(config),
            train_dataset=dataset,
            processing_class=chat.tokenizer,
        ),
        checkpoints,
    )
