"""Credit for turns against one reward for the episode, on a quiz of the smoke task's sums.

    python benchmarks/turns.py                      # The table in docs/measurements.md.
    python benchmarks/turns.py --tune episode       # Learning rates, on other seeds and tasks.

Each run starts from the smoke recipe's base model after a brief SFT on the expert's episodes.
"""

import random
import shutil
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from seeds import interval, run_methods, write_plugins

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.training import SftSettings
from nightschool.core.hashing import digest
from nightschool.core.workspace import Workspace
from nightschool.engines.torch.engine import TorchEngine
from nightschool.examples.sums import digit_sums
from nightschool.examples.tiny_model import write_tiny_models
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model, save_model
from nightschool.rollouts.rejection_sampling import worked_solutions
from nightschool.training.rl.best_checkpoint import greedy_accuracy
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.train import train_rl
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.examples import examples_of
from nightschool.types.problem import ENVIRONMENT, ROW, TASK, Problem

SEEDS, TUNING_SEEDS = range(10, 15), range(100, 102)
RATES = (5e-5, 1e-4, 2e-4)
RUNTIME = RuntimeSettings(device="cpu", engine="torch", batch_size=256, micro_batch_size=128)

SUMS, TURNS, MAX_TOKENS = 3, 4, 96
SFT_EPISODES = 300
SFT = SftSettings(learning_rate=3e-4, epochs=1.0, batch_size=8)
COMMON: dict[str, Any] = {"method": "grpo", "select": "uniform", "updates": 1}
COMMON |= {"steps": 24, "problems_per_step": 8, "rollouts": 8, "max_tokens": MAX_TOKENS}
METHODS: dict[str, dict[str, Any]] = {
    "episode": {"learning_rate": 1e-4},
    "discounted": {"learning_rate": 1e-4, "advantage": "discounted"},
    "gigpo": {"learning_rate": 1e-4, "advantage": "gigpo"},
    "stratified": {"learning_rate": 1e-4, "advantage": "stratified"},
    "empg": {"learning_rate": 1e-4, "advantage": "plugins/empg.py:advantage"},
}


def quizzes(sums: Sequence[Problem], count: int, **options: float) -> list[Problem]:
    """Tasks for quiz.py, as ingest would make them."""
    rng, tasks = random.Random(0), []
    named = {"name": "quiz.py:Quiz", "settings": {"turns": TURNS, "options": options}}
    for _ in range(count):
        asked = [
            {"question": each.question, "answer": each.answer, "solution": each.solution}
            for each in rng.sample(sums, SUMS)
        ]
        extra = {ENVIRONMENT: named, ROW: {"sums": asked}, TASK: digest(asked)}
        tasks.append(Problem("quiz", "", grader=ENVIRONMENT, extra=extra))
    return tasks


class Task:
    def __init__(self, folder: Path, scratch: Path, *, tuning: bool) -> None:
        if not (folder / "base").exists():
            write_tiny_models(folder)
        shutil.copy(Path(__file__).with_name("quiz.py"), scratch)
        write_plugins(scratch)
        self.graders, self.workspace = Graders(scratch), Workspace(scratch)
        base = Checkpoint(str(folder / "base"), None, "")
        self.chat = ChatFormat.load(base, system="")
        sums = sorted(digit_sums(pretraining=False), key=lambda each: each.id)
        self.train = quizzes(sums[:250], 500)
        self.held_out = quizzes(sums[250:400] if tuning else sums[400:], 300)

        played = worked_solutions(self.train[:SFT_EPISODES], self.graders, None)
        rows = [trace.row(problem) for problem, trace in played.items() if trace]
        examples = [each for row in rows for each in examples_of(row, self.chat)]
        model = load_model(base)
        with redirect_stdout(StringIO()):
            fine_tune(model, self.chat, examples, SFT, RUNTIME, seed=0)
        self.start = save_model(model, self.chat, scratch / "sft", torch.float32)

    def solved(self, model: Any) -> float:
        engine = TorchEngine(model, self.chat, RUNTIME.batch_size)
        return greedy_accuracy(engine, self.chat, self.graders, self.held_out, MAX_TOKENS) or 0.0

    def run(self, changes: dict[str, Any], seed: int) -> float:
        model, settings = load_model(self.start), RlSettings.model_validate(COMMON | changes)
        given = RlProblems(self.train), self.graders, self.workspace, settings, RUNTIME, seed
        with redirect_stdout(StringIO()):
            train_rl(model, self.chat, *given)
        return self.solved(model)


def compare(task: Task, names: Sequence[str], workers: Executor) -> None:
    print(f"Before RL: {task.solved(load_model(task.start)):.1%} of {len(task.held_out)}.\n")
    print("| Advantage | Solved | Against one reward |\n|---|--:|--:|")
    queued = {
        name: [workers.submit(task.run, METHODS[name], seed) for seed in SEEDS]
        for name in dict.fromkeys(("episode", *names))
    }
    plain = [run.result() for run in queued["episode"]]
    for name, futures in queued.items():
        solved = [run.result() for run in futures]
        gains = [ours - theirs for ours, theirs in zip(solved, plain, strict=True)]
        against = "" if name == "episode" else interval(gains)
        print(f"| `{name}` | {interval(solved)} | {against} |", flush=True)


def tune(task: Task, names: Sequence[str], workers: Executor) -> None:
    print(f"Before RL: {task.solved(load_model(task.start)):.1%}", flush=True)
    for name in names:
        for rate in RATES:
            changes = METHODS[name] | {"learning_rate": rate}
            runs = [workers.submit(task.run, changes, seed) for seed in TUNING_SEEDS]
            print(f"{name}, {rate:g}: {fmean(run.result() for run in runs):.1%}", flush=True)


if __name__ == "__main__":
    run_methods(__doc__, METHODS, Task, compare, tune)
