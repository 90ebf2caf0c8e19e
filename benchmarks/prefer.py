"""The prefer stage's rounds and losses on the smoke task: held-out accuracy over several seeds.

    python benchmarks/prefer.py                    # The table in docs/measurements.md.
    python benchmarks/prefer.py --tune dpo spin    # Learning rates, on other seeds and problems.

Each run is the real stage, and starts from the smoke recipe's base model after a brief SFT. Runs go
side by side, on one thread each.
"""

import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from seeds import interval, run_methods

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import PreferSettings, SftSettings
from nightschool.core.records import read_manifest, write_record
from nightschool.core.workspace import Workspace
from nightschool.data.tables import DIFFICULTY, PROBLEMS, problem_row, write_rows
from nightschool.engines.torch.engine import TorchEngine
from nightschool.examples.sums import digit_sums
from nightschool.examples.tiny_model import write_tiny_models
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint, pass_on, stage_checkpoint
from nightschool.models.io import load_model, save_model
from nightschool.stages import prefer
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.examples import encode
from nightschool.types.sampling import Request, Sampling

SEEDS, TUNING_SEEDS = range(10, 15), range(100, 102)
RATES = (3e-5, 1e-4, 3e-4)
RUNTIME = RuntimeSettings(device="cpu", engine="torch", batch_size=256, micro_batch_size=128)

SFT_TRACES, MAX_TOKENS = 160, 24
SFT = SftSettings(learning_rate=3e-4, epochs=1.0, batch_size=16)
COMMON = {"enabled": True, "samples": 4, "max_tokens": MAX_TOKENS, "learning_rate": 1e-4}
METHODS: dict[str, dict[str, Any]] = {
    "dpo": {},
    "three_epochs": {"epochs": 3.0, "learning_rate": 3e-5},
    "three_rounds": {"rounds": 3, "learning_rate": 3e-5},
    "spin": {"rounds": 3, "chosen": "solution", "samples": 1, "learning_rate": 3e-5},
    "ipo": {"loss": "ipo"},
    "apo_zero": {"loss": "apo_zero"},
}


@dataclass(frozen=True)
class Run:
    accuracy: float
    pairs: int
    steps: int
    seconds: float


class Task:
    def __init__(self, models: Path, scratch: Path, *, tuning: bool) -> None:
        if not (models / "base").exists():
            write_tiny_models(models)
        self.graders = Graders(scratch)
        base = Checkpoint(str(models / "base"), None, "")
        self.chat = ChatFormat.load(base, system="")
        sums = sorted(digit_sums(pretraining=False), key=lambda each: each.id)
        self.train, self.held_out = sums[:250], sums[250:400] if tuning else sums[400:]
        rows = ({"question": p.question, "response": p.solution} for p in sums[:SFT_TRACES])
        examples, model = [encode(row, self.chat) for row in rows], load_model(base)
        with redirect_stdout(StringIO()):
            fine_tune(model, self.chat, examples, SFT, RUNTIME, seed=0)
        self.start = save_model(model, self.chat, scratch / "sft", torch.float32)

    def accuracy(self, model: Checkpoint) -> float:
        asked = {Request(self.chat.prompt(each.question)): each for each in self.held_out}
        engine = TorchEngine(load_model(model), self.chat, RUNTIME.batch_size)
        samples = engine.generate(list(asked), Sampling(MAX_TOKENS, 0.0))
        return fmean(
            self.graders.grade(asked[request], sample.text, lenient=True).correct
            for request, sample in samples
        )

    def run(self, changes: dict[str, Any], seed: int) -> Run:
        settings = PreferSettings.model_validate(COMMON | changes)
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
            workspace = self._workspace(Path(folder))
            started = time.perf_counter()
            prefer.run(workspace, settings, PromptSettings(system=""), seed, RUNTIME)
            seconds = time.perf_counter() - started
            counts = read_manifest(workspace.artifacts("prefer"))["counts"]
            accuracy = self.accuracy(stage_checkpoint(workspace, "prefer"))
        return Run(accuracy, counts["pairs"], counts["steps"], seconds)

    def _workspace(self, root: Path) -> Workspace:
        """The stage's inputs. Each run has its own sample cache, and so pays for its samples."""
        workspace = Workspace(root)
        workspace.output("curate")
        write_rows(workspace.split("train"), map(problem_row, self.train), PROBLEMS)
        routes = ({"id": each.id, "route": "learnable"} for each in self.train)
        write_rows(workspace.output("difficulty") / "difficulty.parquet", routes, DIFFICULTY)
        pass_on(workspace, "sft", self.start)
        write_record(workspace.pin("prefer"), {})
        return workspace


def compare(task: Task, names: Sequence[str], workers: Executor) -> None:
    names = list(dict.fromkeys(("dpo", *names)))
    # Seed by seed, so that a slow spell of the machine falls on every method.
    queued = [{n: workers.submit(task.run, METHODS[n], seed) for n in names} for seed in SEEDS]
    print(f"Before prefer: {task.accuracy(task.start):.1%} of {len(task.held_out)}.\n")
    print("| Method | Accuracy | Against dpo | Pairs | Steps | Seconds |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in names:
        runs = [each[name].result() for each in queued]
        gains = [each[name].result().accuracy - each["dpo"].result().accuracy for each in queued]
        cells = (
            f"`{name}`",
            interval([run.accuracy for run in runs]),
            "" if name == "dpo" else interval(gains),
            f"{fmean(run.pairs for run in runs):,.0f}",
            f"{fmean(run.steps for run in runs):.0f}",
            f"{fmean(run.seconds for run in runs):.1f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def tune(task: Task, names: Sequence[str], workers: Executor) -> None:
    print(f"Before prefer: {task.accuracy(task.start):.1%} of {len(task.held_out)}.")
    for name in names:
        for rate in RATES:
            changes = METHODS[name] | {"learning_rate": rate}
            queued = [workers.submit(task.run, changes, seed) for seed in TUNING_SEEDS]
            runs = [each.result() for each in queued]
            accuracy, seconds = fmean(r.accuracy for r in runs), fmean(r.seconds for r in runs)
            print(f"{name}, {rate:g}: {accuracy:.1%} in {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    run_methods(__doc__, METHODS, Task, compare, tune)
