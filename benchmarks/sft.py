"""Tokens a second in SFT, on the same 64 traces in batches of 4: ours and TRL's SFTTrainer."""

import torch
from datasets import Dataset
from trl import SFTConfig, SFTTrainer
from workload import Workload, main, timed

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import SftSettings
from nightschool.models.device import compute_dtype
from nightschool.models.io import load_model
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.examples import Example

SETTINGS = SftSettings(learning_rate=1e-4, epochs=1.0, batch_size=4)


def ours(workload: Workload, examples: list[Example]) -> float:
    model, runtime = load_model(workload.checkpoint), RuntimeSettings()
    return timed(lambda: fine_tune(model, workload.chat, examples, SETTINGS, runtime, 0))[1]


def trls(workload: Workload, examples: list[Example]) -> float:
    config = SFTConfig(
        learning_rate=SETTINGS.learning_rate,
        num_train_epochs=SETTINGS.epochs,
        per_device_train_batch_size=SETTINGS.batch_size,
        use_cpu=workload.device.type == "cpu",
        bf16=compute_dtype(workload.device) == torch.bfloat16,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
    )
    trainer = SFTTrainer(
        model=load_model(workload.checkpoint),
        args=config,
        train_dataset=Dataset.from_list(examples),
        processing_class=workload.chat.tokenizer,
    )
    return timed(trainer.train)[1]


def measure(workload: Workload) -> dict[str, float]:
    examples = workload.examples(64)
    tokens = sum(len(example["input_ids"]) for example in examples)
    for warm_up in (trls, ours):
        warm_up(workload, examples[:4])
    theirs, own = tokens / trls(workload, examples), tokens / ours(workload, examples)
    return {"trl_tokens_per_s": theirs, "tokens_per_s": own, "ratio": own / theirs}


if __name__ == "__main__":
    main(__doc__, measure)
