"""Supervised fine-tuning, by TRL."""

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from transformers import PreTrainedModel
from trl import SFTConfig

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import Supervised
from nightschool.core.spool import Mapped
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.training.dev_checks import DevChecks
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.completions import CompletionTrainer
from nightschool.training.trainer.examples import Example
from nightschool.training.trainer.loop import History, arguments, on_one_device, one_pass, train
from nightschool.training.trainer.order import by_length_within_steps, in_order, schedule


def fine_tune(
    model: PreTrainedModel,
    chat: ChatFormat,
    examples: Sequence[Example],
    settings: Supervised,
    runtime: RuntimeSettings,
    seed: int,
    trainer: Callable[..., Any] = CompletionTrainer,
    checkpoints: Checkpoints | None = None,
    checks: DevChecks | None = None,
    order: Sequence[int] | None = None,
) -> History:
    """`order` lists the examples of all epochs. By default each epoch is shuffled."""
    tokens: Mapped[list[int]] = Mapped(itemgetter("input_ids"), examples)
    order = order or schedule(tokens, math.ceil(settings.epochs * len(examples)), seed)
    order = by_length_within_steps(order, list(map(len, tokens)), settings.batch_size)
    config = SFTConfig(
        **arguments(settings, runtime, seed, settings.batch_size),
        **one_pass(len(order), settings),
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
    )

    def build(trained: Any) -> Any:
        built = trainer(
            model=trained,
            batch_size=settings.batch_size,
            args=on_one_device(config),
            train_dataset=in_order(examples, order),
            processing_class=chat.tokenizer,
        )
        if checks:
            checks.attach(built, model)
        return built

    return train(model, settings, runtime, seed, build, checkpoints)
