"""The peak memory of training on a GPU, by fake tensors of true shapes, beside our estimate of it.

No GPU is needed. Each job runs two steps of the real trainer, which sizes its passes for the card.
Every row has the greatest length that the job allows.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import torch
from fake_gpu import STEPS, FakeGpu
from transformers import PreTrainedConfig

from nightschool.config.general import Lora
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import read_settings
from nightschool.config.stages.compression import DistillSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.training import SftSettings, Training
from nightschool.core.telemetry import disable_telemetry
from nightschool.examples.random_model import shape_config
from nightschool.examples.tiny_model import byte_tokenizer
from nightschool.flows.checks.memory import CUDA_CONTEXT, PROMPT_TOKENS, Device, needs
from nightschool.models.chat.chat_template import NO_LOSS, ChatFormat
from nightschool.models.shape import ModelShape
from nightschool.training.distill.logits import DistillationTrainer
from nightschool.training.rl.grpo_loss import GrpoTrainer
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.completions import CompletionTrainer
from nightschool.training.trainer.loop import train
from nightschool.training.trainer.samples import TrainingSample

GB = 10**9
PROMPT = 128
RECIPES = Path(__file__).parents[1] / "recipes"
CARDS_GB = {"24gb": 24, "thinking": 80}


@dataclass(frozen=True)
class Job:
    name: str
    card_gb: float
    model: PreTrainedConfig
    settings: Training
    tokens: int
    rows: int = 8
    """The rows of a step, and the most in a pass."""
    teacher: PreTrainedConfig | None = None


def jobs() -> Iterator[Job]:
    small, medium, large = (shape_config(f"Qwen2.5-{size}B") for size in (0.5, 1.5, 7))
    qlora = SftSettings(lora=Lora(frozen_bits=4))
    yield Job("sft 7B QLoRA", 24, large, qlora, 2048)
    yield Job("sft 7B QLoRA, long", 24, large, qlora, 8192, rows=2)
    yield Job("sft 7B LoRA", 24, large, SftSettings(lora=Lora()), 2048)
    yield Job("sft 1.5B 8-bit", 24, medium, SftSettings(optimizer="adamw_8bit"), 2048)
    yield Job("distill 1.5B into 0.5B", 20, small, DistillSettings(), 4000, teacher=medium)
    yield Job("rl 1.5B", 80, medium, RlSettings(), 16000)
    for recipe, card_gb in CARDS_GB.items():
        yield from _training_jobs(recipe, card_gb)


def _training_jobs(recipe: str, card_gb: int) -> Iterator[Job]:
    settings = read_settings(RECIPES / f"{recipe}.yaml")
    base, student = map(_config, (settings.model.name, settings.distill.student or ""))
    sft, rl, distill = settings.sft, settings.rl, settings.distill
    rows = settings.runtime.micro_batch_size
    yield Job(f"{recipe}: sft", card_gb, base, sft, sft.max_length, rows)
    yield Job(f"{recipe}: rl", card_gb, base, rl, PROMPT_TOKENS + rl.max_tokens, rows)
    yield Job(f"{recipe}: distill", card_gb, student, distill, distill.max_length, rows, base)


def other_needs() -> Iterator[dict[str, Any]]:
    """What the recipes need outside training passes. This is arithmetic, and no simulation."""
    for recipe, card_gb in CARDS_GB.items():
        settings = read_settings(RECIPES / f"{recipe}.yaml")
        card = Device(card_gb * GB, itemsize=2, is_gpu=True, has_vllm=True)
        for need in needs(settings, card, lambda name: ModelShape.of(_config(name).to_dict())):
            if need.purpose != "to train":
                yield {
                    "job": f"{recipe}: {need.stage}, {need.purpose}",
                    "room_gb": round(need.room / GB, 2),
                    "estimate_gb": round(need.most / GB, 2),
                    "fits": need.most <= need.room,
                }


def _config(hub_name: str) -> PreTrainedConfig:
    return shape_config(hub_name.removeprefix("Qwen/").removesuffix("-Instruct"))


def measure(job: Job) -> dict[str, Any]:
    gpu = FakeGpu(int(job.card_gb * GB) - CUDA_CONTEXT)
    model = gpu.model(job.model, torch.bfloat16 if job.settings.lora else torch.float32)
    teacher = job.teacher and gpu.model(job.teacher, torch.bfloat16)
    learn = _reinforce if isinstance(job.settings, RlSettings) else partial(_imitate, teacher)
    runtime = RuntimeSettings(device="cpu", micro_batch_size=job.rows)
    gpu.train(partial(learn, model, job, ChatFormat(byte_tokenizer(), ""), runtime))

    memory = gpu.trainer.memory
    sequences, tokens, checkpointing = max(gpu.passes)
    estimate = memory.total(sequences, tokens, checkpointing=checkpointing)
    estimate += 2 * memory.teacher.weights if memory.teacher else 0
    return {
        "job": job.name,
        "card_gb": job.card_gb,
        "pass": f"{sequences} x {tokens}",
        "checkpointing": checkpointing,
        "peak_gb": round(gpu.peak / GB, 2),
        "estimate_gb": round(estimate / GB, 2),
        "fits": gpu.peak <= gpu.free,
    }


def _lengths(job: Job) -> list[int]:
    """A little uneven, so that a pass of several rows has padding and needs a mask."""
    return [job.tokens - number for number in range(job.rows)]


def _imitate(
    teacher: Any, model: Any, job: Job, chat: ChatFormat, runtime: RuntimeSettings
) -> None:
    rows: Any = [
        {"input_ids": [n] * length, "labels": [NO_LOSS] * PROMPT + [n] * (length - PROMPT)}
        for n, length in enumerate(_lengths(job))
    ]
    settings: Any = job.settings.model_copy(update={"batch_size": job.rows, "epochs": STEPS})
    trainer = partial(DistillationTrainer, teacher, settings) if teacher else CompletionTrainer
    fine_tune(model, chat, rows, settings, runtime, 0, trainer)


def _reinforce(model: Any, job: Job, chat: ChatFormat, runtime: RuntimeSettings) -> None:
    sizes = {"steps": STEPS, "updates": 1, "problems_per_step": 1, "rollouts": job.rows}
    settings: Any = job.settings.model_copy(update=sizes)
    group = [
        TrainingSample((1,) * PROMPT, (2,) * count, (True,) * count, (1.0,) * count)
        for count in (length - PROMPT for length in _lengths(job))
    ]
    source: Any = SimpleNamespace(rows=lambda _: [group])
    train(model, settings, runtime, 0, lambda p: GrpoTrainer(p, source, chat, settings, runtime, 0))


def main() -> None:
    disable_telemetry()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="Run only the jobs whose names hold one of these.")
    names, fits = parser.parse_args().names or [""], []
    for job in jobs():
        if any(name in job.name for name in names):
            with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
                figures = measure(job)
            print(json.dumps(figures), flush=True)
            fits.append(figures["fits"])
    for figures in other_needs():
        print(json.dumps(figures))
        fits.append(figures["fits"])
    sys.exit(not all(fits))


if __name__ == "__main__":
    main()
