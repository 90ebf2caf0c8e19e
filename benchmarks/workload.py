"""What the benchmarks of sampling and training share: a model, its problems, and the output."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import torch

from nightschool.config.general import ModelSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.telemetry import disable_telemetry
from nightschool.core.workspace import Workspace
from nightschool.examples.word_problems import problems
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint, named_checkpoint
from nightschool.models.device import choose_device
from nightschool.rollouts.rejection_sampling import worked_solutions
from nightschool.training.trainer.examples import Example, encode
from nightschool.types.problem import Problem

T = TypeVar("T")

SYSTEM = "Solve step by step."
GRADERS = Graders(Path())
WORKSPACE = Workspace(Path())


class Workload:
    """A model with the quickstart recipe's system prompt and generated word problems."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.chat = ChatFormat.load(checkpoint, SYSTEM)
        self.device = choose_device(RuntimeSettings())
        self.problems = [
            Problem(str(row["question"]), str(row["answer"]), str(row["solution"]))
            for row in problems("train", 200)
            if "solution" in row
        ]

    def examples(self, count: int) -> list[Example]:
        return [
            encode({"question": problem.question, "response": trace.response}, self.chat)
            for problem in self.problems[:count]
            if (trace := worked_solutions([problem], GRADERS)[problem])
        ]


def timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, time.perf_counter() - started


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=ModelSettings().name, help="a hub name or a folder")
    parser.add_argument("--json", action="store_true")
    return parser


@contextmanager
def opened(model: str) -> Iterator[Workload]:
    """Work in a temporary directory, with whatever is printed going to the standard error."""
    disable_telemetry()
    name = str(Path(model).resolve()) if Path(model).is_dir() else model
    with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        yield Workload(named_checkpoint(Workspace(Path(folder)), name))


def main(description: str | None, measure: Callable[[Workload], dict[str, float]]) -> None:
    options = argument_parser(description).parse_args()
    with opened(options.model) as workload:
        measured = measure(workload)
    figures = {name: round(value, 2) for name, value in measured.items()}
    lines = [f"{name:<32}{value:>10}" for name, value in figures.items()]
    print(json.dumps(figures) if options.json else "\n".join(lines))
