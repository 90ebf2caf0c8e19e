"""What the commands read from the command line and print on stdout."""

import difflib
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table

from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report import figures
from nightschool.evaluation.report.audit import without_solving
from nightschool.evaluation.report.metrics import read_metrics, read_scores

results = Console(markup=False, highlight=False, emoji=False)


def print_scores(workspace: Workspace) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("model")
    headings = ("accuracy", "95% interval", "gain on base", "format", "tokens", "size", "tok/s")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    models = read_scores(workspace)
    for name, model in models.items():
        table.add_row(
            name,
            figures.percent(model["accuracy"]),
            figures.interval(model["ci95"]),
            "" if name == "base" else figures.gain(model["gain_ci95"]),
            f"{model['format_rate']:.0%}",
            f"{model['mean_tokens']:.0f}",
            figures.size(model["bytes"]),
            f"{model['tokens_per_second']:.0f}" if model["tokens_per_second"] else "",
        )
    results.print("", table, "")
    metrics = read_metrics(workspace)
    if (audit := metrics.get("audit")) and audit["accuracy"]:
        results.print(without_solving(audit), soft_wrap=True)
    if (gguf := metrics.get("gguf")) and not gguf["evaluated"]:
        results.print("The GGUF file was not evaluated: llama-server was not on the PATH.")
    page = os.path.relpath(workspace.reports / "report.html")
    results.print(f"On {models['base']['n']} test problems. The report is {page}.", soft_wrap=True)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep what libraries and child processes print out of the results."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def named_stages(names: Iterable[str], stages: Collection[str]) -> list[str]:
    """The stages that these names mean. `evaluate` stands for every `evaluate@…`."""
    found = []
    for name in names:
        matches = [stage for stage in stages if name in (stage, stage.partition("@")[0])]
        if not matches:
            nearest = difflib.get_close_matches(name, stages, n=1)
            cure = f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(stages)}."
            raise InputError(f"There is no stage {name} here. {cure}")
        found += matches
    return found


INTACT = "Earlier outputs are intact, and the next run goes on from here."
