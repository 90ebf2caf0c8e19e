"""RL's methods on the smoke task: held-out accuracy, tokens sampled and time, over several seeds.

    python benchmarks/methods.py                     # The table in docs/measurements.md.
    python benchmarks/methods.py --tune grpo gspo    # Learning rates, on other seeds and problems.

Each run starts from the smoke recipe's base model after a brief SFT, and keeps its last weights.
Runs go side by side, on one thread each.
"""

import math
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from io import StringIO
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from seeds import interval, run_methods, write_plugins

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.sampling import DifficultySettings
from nightschool.config.stages.scorer import ScorerSettings
from nightschool.config.stages.training import SftSettings
from nightschool.core.console import tally
from nightschool.core.workspace import Workspace
from nightschool.data.difficulty import ROUTES, route
from nightschool.engines.torch.engine import TorchEngine
from nightschool.examples.sums import digit_sums
from nightschool.examples.tiny_model import write_tiny_models
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint, folder_checkpoint
from nightschool.models.io import load_model, save_model
from nightschool.models.scorer import save_scorer
from nightschool.models.scorer_format import ScorerDescription, ScorerFormat
from nightschool.rollouts.policy import open_policy
from nightschool.rollouts.search.labelled_samples import LabelledSamples
from nightschool.training.rl.best_checkpoint import greedy_accuracy
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.train import train_rl
from nightschool.training.scorer.rows import ScorerRows
from nightschool.training.scorer.train import train_scorer
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.examples import encode
from nightschool.types.problem import Problem
from nightschool.types.sampling import Request, Sampling

SEEDS, TUNING_SEEDS = range(10, 15), range(100, 102)
RATES = (5e-5, 1e-4, 2e-4)
RUNTIME = RuntimeSettings(device="cpu", engine="torch", batch_size=256, micro_batch_size=128)

SFT_TRACES = 160
SFT = SftSettings(learning_rate=3e-4, epochs=1.0, batch_size=16)
SCORER = ScorerSettings(
    kind="process", separator=" ", max_tokens=24, learning_rate=5e-4, epochs=3.0, batch_size=32
)
COMMON: dict[str, Any] = {"steps": 24, "problems_per_step": 16, "rollouts": 8, "max_tokens": 24}
COMMON |= {"routes": list(ROUTES)}
PLAIN = {"method": "grpo", "select": "uniform", "updates": 1, "learning_rate": 1e-4}
METHODS: dict[str, dict[str, Any]] = {
    "grpo": PLAIN,
    "default": {"learning_rate": 1e-4},
    "dr_grpo": PLAIN | {"method": "dr_grpo"},
    "gspo": PLAIN | {"method": "gspo", "updates": 4, "learning_rate": 2e-4},
    "nsr": PLAIN | {"method": "nsr"},
    "updates": PLAIN | {"updates": 4, "learning_rate": 2e-4},
    "top_entropy": PLAIN | {"top_entropy": 0.2},
    "kl": PLAIN | {"kl": 0.04},
    "filter": PLAIN | {"filter": {}},
    "history": PLAIN | {"select": "history"},
    "posterior": PLAIN | {"select": "posterior"},
    "bandit": PLAIN | {"select": "bandit"},
    "easy_to_hard": PLAIN | {"select": "easy_to_hard"},
    "keep_rollouts": PLAIN | {"keep_rollouts": 4},
    "hints": PLAIN | {"hints": [0.25, 0.5, 0.75]},
    "select": PLAIN | {"routes": ["learnable"]},
    "rloo": PLAIN | {"method": "rloo"},
    "spo": PLAIN
    | {"method": "spo", "select": "uncertain", "rollouts": 1, "problems_per_step": 128},
    "seed_grpo": PLAIN | {"method": "seed_grpo"},
    "cispo": PLAIN | {"method": "cispo", "updates": 4, "learning_rate": 2e-4},
    "nft": PLAIN | {"method": "nft", "updates": 4, "learning_rate": 2e-4},
    "tba": PLAIN | {"method": "tba"},
    "riskpo": PLAIN | {"advantage": "plugins/riskpo.py:advantage"},
    "thinkless": PLAIN | {part: f"plugins/thinkless.py:{part}" for part in ("advantage", "loss")},
    "entropy_bonus": PLAIN | {"entropy_bonus": 0.01},
    "sft_term": PLAIN | {"sft_term": {}},
    "length_groups": PLAIN | {"length_reward": 0.2, "length_groups": "right"},
    "replay": PLAIN | {"replay": {}},
    **{
        f"retry_{name}": PLAIN | {"retry": {"method": name, "max_tokens": 24}}
        for name in ("hint", "scaffold", "critique")
    },
    "pure": PLAIN | {"process": {"credit": "pure"}},
    "progress": PLAIN | {"process": {"credit": "progress"}},
    "scorer_reward": PLAIN | {"rewards": {"scorer": {"scorer": True}}},
    "majority": PLAIN | {"majority_reward": 1.0},
    "cluster": PLAIN | {"cluster_reward": 1.0},
}


@dataclass
class Run:
    curve: list[tuple[float, float]] = field(default_factory=list)
    """At each evaluation, the seconds of training so far and the held-out accuracy."""
    tokens: float = 0
    flat: float = 0


class Task:
    def __init__(self, folder: Path, scratch: Path, *, tuning: bool) -> None:
        if not (folder / "base").exists():
            write_tiny_models(folder)
        self.graders = Graders(scratch)
        self.workspace = Workspace(scratch)
        write_plugins(scratch)
        self.base = Checkpoint(str(folder / "base"), None, "")
        self.chat = ChatFormat.load(self.base, system="")
        sums = sorted(map(_with_source, digit_sums(pretraining=False)), key=lambda each: each.id)
        train, self.held_out = sums[:250], sums[250:400] if tuning else sums[400:]
        traces = {problem.id: problem.solution or "" for problem in train}
        self.start = self._cold_start(train[:SFT_TRACES], scratch / "sft")
        self.train_set = RlProblems(train, self._select(train), traces, _rows(train[:SFT_TRACES]))

    def _cold_start(self, problems: Sequence[Problem], folder: Path) -> Checkpoint:
        examples, model = [encode(row, self.chat) for row in _rows(problems)], load_model(self.base)
        with redirect_stdout(StringIO()):
            fine_tune(model, self.chat, examples, SFT, RUNTIME, seed=0)
        return save_model(model, self.chat, folder, torch.float32)

    def train_scorer(self) -> None:
        """A process scorer, from the starting model's samples of RL's own problems."""
        started, drawn = time.perf_counter(), tally["generated"]
        start = folder_checkpoint(self.workspace, Path(self.start.location))
        form = ScorerFormat(self.chat, ScorerDescription(system="", **dict(SCORER)))
        with open_policy(self.workspace, start, PromptSettings(system=""), RUNTIME) as policy:
            samples = LabelledSamples(policy, self.graders, SCORER, seed=0)
            rows = ScorerRows.of(samples.by_steps(self.train_set.problems), form, SCORER)
        with redirect_stdout(StringIO()):
            model, _ = train_scorer(start, form, rows, SCORER, RUNTIME, seed=0)
        save_scorer(model, form, self.workspace.model("scorer"), torch.float32)
        seconds, count = time.perf_counter() - started, tally["generated"] - drawn
        print(f"The scorer took {seconds:.0f} s and {count:,} samples, which no row counts.")

    def _select(self, problems: Sequence[Problem]) -> dict[str, tuple[int, int]]:
        asked = {Request(self.chat.prompt(p.question), n): p for p in problems for n in range(8)}
        engine = TorchEngine(load_model(self.start), self.chat, RUNTIME.batch_size)
        right = dict.fromkeys((problem.id for problem in problems), 0)
        for request, sample in engine.generate(list(asked), Sampling(24, 1.0, seed=2**31)):
            verdict = self.graders.grade(asked[request], sample.text)
            right[asked[request].id] += sample.finish == "stop" and verdict.correct
        return {name: (count, 8 - count) for name, count in right.items()}

    def _route(self, problem: Problem) -> str:
        right, wrong = self.train_set.tally(problem)
        return route(right / (right + wrong), DifficultySettings())

    def accuracy(self, model: Any) -> float:
        engine = TorchEngine(model, self.chat, RUNTIME.batch_size)
        return greedy_accuracy(engine, self.chat, self.graders, self.held_out, 24) or 0.0

    def run(self, changes: dict[str, Any], seed: int, *, every: int) -> Run:
        settings = RlSettings.model_validate(COMMON | changes)
        routed = [each for each in self.train_set.problems if self._route(each) in settings.routes]
        train_set = replace(self.train_set, problems=routed)
        if settings.votes:
            train_set = RlProblems([replace(problem, answer="") for problem in train_set.problems])
        clock = _Clock(self, every)
        with redirect_stdout(StringIO()):
            model = load_model(self.start)
            result = train_rl(
                model,
                self.chat,
                train_set,
                self.graders,
                self.workspace,
                settings,
                RUNTIME,
                seed,
                clock,
            )
        tokens = sum(step["sampled_tokens"] for step in result.history)
        return Run(clock.curve, tokens, fmean(step["flat"] for step in result.history))


class _Clock(Checkpoints):
    """A callback that evaluates every few steps, without counting that time. It saves nothing."""

    def __init__(self, task: Task, every: int) -> None:
        super().__init__(Path(tempfile.gettempdir(), "nightschool-methods"), math.inf)
        self.task, self.every = task, every
        self.curve: list[tuple[float, float]] = []

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step % (self.every * args.logging_steps) == 0:
            seconds = time.perf_counter() - self.started
            self.curve.append((seconds, self.task.accuracy(kwargs["model"])))
            self.started = time.perf_counter() - seconds


def _rows(problems: Sequence[Problem]) -> list[dict[str, Any]]:
    return [{"question": each.question, "response": each.solution} for each in problems]


def _with_source(problem: Problem) -> Problem:
    """The problem with the tens digit of its sum as its source, so the bandit has arms."""
    return replace(problem, source=str(sum(map(int, problem.question.split("+"))) // 10))


def mean_curve(runs: Sequence[Run]) -> list[tuple[float, float]]:
    moments = zip(*(run.curve for run in runs), strict=True)
    return [(fmean(s for s, _ in moment), fmean(a for _, a in moment)) for moment in moments]


def _prepare(task: Task, names: Sequence[str]) -> None:
    if any(RlSettings.model_validate(METHODS[name]).uses_scorer for name in names):
        task.train_scorer()


def compare(task: Task, names: Sequence[str], workers: Executor) -> None:
    _prepare(task, names)
    print(f"Before RL: {task.accuracy(load_model(task.start)):.1%} of {len(task.held_out)}.\n")
    print(
        "| Method | Accuracy | Against grpo | Flat | Tokens | Seconds | Time to grpo's accuracy |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    queued: dict[str, list[Future[Run]]] = {name: [] for name in ("grpo", *names)}
    for seed in SEEDS:  # Seed by seed, so that a slow spell of the machine falls on every method.
        for name, futures in queued.items():
            futures.append(workers.submit(task.run, METHODS[name], seed, every=4))
    plain = [run.result() for run in queued["grpo"]]
    budget, goal = mean_curve(plain)[-1]
    for name, futures in queued.items():
        runs = [run.result() for run in futures]
        final, curve = [run.curve[-1][1] for run in runs], mean_curve(runs)
        gains = [ours - theirs.curve[-1][1] for ours, theirs in zip(final, plain, strict=True)]
        reached = (f"{seconds / budget:.0%}" for seconds, accuracy in curve if accuracy >= goal)
        cells = (
            f"`{name}`",
            interval(final),
            "" if name == "grpo" else interval(gains),
            f"{fmean(run.flat for run in runs):.0%}",
            f"{fmean(run.tokens for run in runs):,.0f}",
            f"{curve[-1][0]:.1f}",
            next(reached, "never"),
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def tune(task: Task, names: Sequence[str], workers: Executor) -> None:
    _prepare(task, names)
    for name in names:
        for rate in RATES:
            changes = METHODS[name] | {"learning_rate": rate}
            runs = [workers.submit(task.run, changes, seed, every=6) for seed in TUNING_SEEDS]
            curve = mean_curve([run.result() for run in runs])
            points = (f"{accuracy:.1%} at {seconds:.1f} s" for seconds, accuracy in curve)
            print(f"{name}, {rate:g}: {', '.join(points)}", flush=True)


if __name__ == "__main__":
    run_methods(__doc__, METHODS, Task, compare, tune)
