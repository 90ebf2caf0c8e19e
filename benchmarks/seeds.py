"""What the benchmarks that compare methods over several seeds have in common."""

import argparse
import math
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, stdev
from typing import TypeVar

import torch
from scipy.stats import t as student
from transformers.utils import logging

from nightschool.core.console import console

T = TypeVar("T")
Job = Callable[[T, Sequence[str], Executor], None]


def interval(values: Sequence[float]) -> str:
    """Student's 95% interval for the mean over seeds, in points."""
    radius = student.ppf(0.975, len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return f"{100 * fmean(values):.1f} ± {100 * radius:.1f}"


def one_quiet_thread() -> None:
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    console.quiet = True


def write_plugins(root: Path) -> None:
    """Copy the examples out of the manual, so that it is they that are measured."""
    manual = (Path(__file__).parents[1] / "docs/objectives.md").read_text()
    (root / "plugins").mkdir(exist_ok=True)
    for source, name in re.findall(r"```python\n(# (\S+)\n.*?)```", manual, re.DOTALL):
        (root / name).write_text(source)


def run_methods(
    doc: str, methods: Collection[str], new_task: Callable[..., T], compare: Job[T], tune: Job[T]
) -> None:
    """The command line of a script that compares `methods`, with each run on one thread."""
    parser = argparse.ArgumentParser(description=doc.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="METHOD", help=", ".join(methods))
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--models", type=Path, help="A smoke workspace's models, to save a moment.")
    options = parser.parse_args()
    if unknown := set(options.names) - set(methods):
        sys.exit(f"There is no method {unknown.pop()}. Choose from {', '.join(methods)}.")
    one_quiet_thread()
    workers = ProcessPoolExecutor(options.workers, get_context("spawn"), one_quiet_thread)
    with tempfile.TemporaryDirectory() as scratch, workers:
        task = new_task(options.models or Path(scratch), Path(scratch), tuning=options.tune)
        (tune if options.tune else compare)(task, options.names or list(methods), workers)
