"""Supervised fine-tuning, by TRL."""

from collections.abc import Callable
from typing import Any

from datasets import Dataset
from transformers import PreTrainedModel
from trl import SFTConfig, SFTTrainer

from nightschool.chat_format import ChatFormat
from nightschool.config.general import RuntimeSettings
from nightschool.config.training import Supervised
from nightschool.training.examples import Example
from nightschool.training.loop import History, arguments, train


def fine_tune(
    model: PreTrainedModel,
    chat: ChatFormat,
    examples: list[Example],
    settings: Supervised,
    runtime: RuntimeSettings,
    seed: int,
    trainer: Callable[..., Any] = SFTTrainer,
) -> History:
    config = SFTConfig(
        **arguments(settings, runtime, seed, settings.batch_size),
        num_train_epochs=settings.epochs,
        lr_scheduler_type="linear",
        # The first step of a warm-up has a rate of zero, and might be the only step.
        warmup_steps=int(0.05 * settings.epochs * len(examples) / settings.batch_size),
        train_sampling_strategy="group_by_length",
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    dataset = Dataset.from_list(examples)
    return train(
        model,
        settings,
        seed,
        lambda trained: trainer(
            model=trained, args=config, train_dataset=dataset, processing_class=chat.tokenizer
        ),
    )
