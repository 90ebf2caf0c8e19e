"""Speed and peak memory on a GPU, with a random model of a real shape: ours and the libraries'.

Each side runs twice in a process of its own, first on shapes that the GPU has not seen and then on
the same again. A random model hardly ever stops, so both sides write equally many tokens.
"""

import argparse
import gc
import json
import random
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer
from workload import GRADERS, timed

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.training import SftSettings
from nightschool.core.telemetry import disable_telemetry
from nightschool.core.workspace import Workspace
from nightschool.engines.torch.engine import TorchEngine
from nightschool.examples.random_model import SHAPES, write_random_model
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.train import train_rl
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.examples import encode
from nightschool.types.problem import Problem
from nightschool.types.sampling import Request, Sampling

CUDA = torch.device("cuda")
PROMPTS, SAMPLES, NEW_TOKENS, TRACES = 32, 8, 128, 512
RUNTIME = RuntimeSettings(engine="torch", batch_size=PROMPTS * SAMPLES, micro_batch_size=16)
TRL: dict[str, Any] = {
    "learning_rate": 1e-5,
    "per_device_train_batch_size": RUNTIME.micro_batch_size,
    "bf16": True,
    "gradient_checkpointing": False,
    "save_strategy": "no",
    "report_to": "none",
    "disable_tqdm": True,
}

Work = Callable[[], int]
"""Does the timed work, and gives the number of tokens or steps that it did."""


def texts(count: int, shortest: int, longest: int) -> list[str]:
    """Random letters, each of which is one token."""
    rng = random.Random(longest)
    lengths = [rng.randint(shortest, longest) for _ in range(count)]
    return ["".join(rng.choices(ascii_lowercase, k=length)) for length in lengths]


def sampling(checkpoint: Checkpoint, chat: ChatFormat, ours: bool, warm_up: bool) -> Work:
    model: Any = load_model(checkpoint, CUDA, torch.bfloat16)
    prompts = [chat.prompt(text) for text in texts(1 if warm_up else PROMPTS, 32, 96)]
    limit = 2 if warm_up else NEW_TOKENS

    def engine() -> int:
        requests = [Request(prompt, index) for prompt in prompts for index in range(SAMPLES)]
        drawn = TorchEngine(model, chat, RUNTIME.batch_size).generate(requests, Sampling(limit, 1))
        return sum(len(sample.tokens) for _, sample in drawn)

    def generate() -> int:
        rows = {"input_ids": list(map(list, prompts))}
        batch = chat.tokenizer.pad(rows, padding_side="left", return_tensors="pt").to(CUDA)
        output = model.generate(
            **batch, do_sample=True, top_k=0, num_return_sequences=SAMPLES, max_new_tokens=limit
        )
        return int((output[:, batch["input_ids"].size(1) :] != chat.pad_token).sum())

    return engine if ours else generate


def sft(checkpoint: Checkpoint, chat: ChatFormat, ours: bool, warm_up: bool) -> Work:
    model, count = load_model(checkpoint, CUDA), 2 if warm_up else TRACES
    pairs = zip(texts(count, 32, 96), texts(count, 64, 448), strict=True)
    examples = [encode({"question": asked, "response": reply}, chat) for asked, reply in pairs]

    def work() -> int:
        if ours:
            settings = SftSettings(learning_rate=TRL["learning_rate"], epochs=1.0, batch_size=16)
            fine_tune(model, chat, examples, settings, RUNTIME, 0)
        else:
            SFTTrainer(
                model=model,
                args=SFTConfig(**TRL, num_train_epochs=1),
                train_dataset=Dataset.from_list(examples),
                processing_class=chat.tokenizer,
            ).train()
        return sum(len(example["input_ids"]) for example in examples)

    return work


def rl(checkpoint: Checkpoint, chat: ChatFormat, ours: bool, warm_up: bool) -> Work:
    """Rewards are random, so every rollout has an advantage and none skips the backward pass."""
    model, prompts = load_model(checkpoint, CUDA), 2 if warm_up else PROMPTS
    Path("chance.py").write_text("import random\ndef reward(*_): return random.random()")
    settings = RlSettings.model_validate(
        {
            "method": "grpo",
            "select": "uniform",
            "learning_rate": TRL["learning_rate"],
            "steps": 1 if warm_up else 2,
            "updates": 1,
            "problems_per_step": prompts,
            "rollouts": SAMPLES,
            "max_tokens": 4 if warm_up else NEW_TOKENS,
            "rewards": {"chance": {"function": "chance.py:reward"}},
        }
    )
    questions = texts(settings.steps * prompts, 32, 96)

    def train() -> int:
        problems = RlProblems([Problem(question, "1") for question in questions])
        result = train_rl(
            model, chat, problems, GRADERS, Workspace(Path.cwd()), settings, RUNTIME, 0
        )
        assert all(step["informative"] == 1 for step in result.history)
        return settings.steps

    def trls() -> int:
        config = GRPOConfig(
            **TRL,
            max_steps=settings.steps,
            num_generations=SAMPLES,
            max_completion_length=settings.max_tokens,
            gradient_accumulation_steps=prompts * SAMPLES // RUNTIME.micro_batch_size,
            loss_type="grpo",
        )
        rows = [{"prompt": [{"role": "user", "content": question}]} for question in questions]
        GRPOTrainer(
            model=model,
            reward_funcs=lambda completions, **_: [random.random() for _ in completions],
            args=config,
            train_dataset=Dataset.from_list(rows),
            processing_class=chat.tokenizer,
        ).train()
        return settings.steps

    return train if ours else trls


JOBS = {"sampling": sampling, "sft": sft, "rl": rl}


def measure(job: str, checkpoint: Checkpoint, ours: bool) -> dict[str, float]:
    chat, figures = ChatFormat.load(checkpoint, system=""), {}
    with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        JOBS[job](checkpoint, chat, ours, True)()
        for name in ("first", "again"):
            gc.collect()
            torch.cuda.reset_peak_memory_stats()
            done, seconds = timed(JOBS[job](checkpoint, chat, ours, False))
            if job == "rl":
                figures[f"{name}_seconds"] = round(seconds / done, 2)
            else:
                figures[f"{name}_tokens_per_s"] = round(done / seconds)
            figures.setdefault("peak_gib", round(torch.cuda.max_memory_allocated() / 2**30, 2))
    return figures


def main() -> None:
    disable_telemetry()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="SmolLM2-135M")
    parser.add_argument("--jobs", choices=JOBS, nargs="+", default=list(JOBS))
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device.")
    with (
        TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        checkpoint = write_random_model(options.shape, Path(folder))
        for job in options.jobs:
            for side in ("library", "nightschool"):
                figures = pool.submit(measure, job, checkpoint, side == "nightschool").result()
                print(json.dumps({"job": job, "side": side, **figures}), flush=True)


if __name__ == "__main__":
    main()
