"""What the commands read from the command line and print on stdout."""

import difflib
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from nightschool.core.errors import InputError
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report import figures, tables, timings
from nightschool.evaluation.report.audit import without_solving
from nightschool.evaluation.report.budget import budget_sentences
from nightschool.evaluation.report.search import search_sentences
from nightschool.evaluation.report.stored import baseline_scores, every_form, read_metrics
from nightschool.types.measure import AGREEMENT, leading_measure

results = Console(markup=False, highlight=False, emoji=False)


def print_scores(workspace: Workspace) -> None:
    metrics = read_metrics(workspace)
    models = every_form(metrics)
    measure = leading_measure(models["base"])
    # A baseline's name may be a stage's too, and is seldom short enough for 80 columns.
    outside = baseline_scores(metrics)
    marks = {f"[{number}]": name for number, name in enumerate(outside, 1)}
    listed = models | {mark: outside[name] for mark, name in marks.items()}
    scored = tables.measure_table(measure, listed, "test")
    headings = [*scored.headings, *(["format", "tokens"] if measure.is_share else [])]
    rows = [
        [
            *row,
            *([f"{m['format_rate']:.0%}", f"{m['mean_tokens']:.0f}"] if measure.is_share else []),
            "" if m["bytes"] is None else figures.size(m["bytes"]),
            f"{m['tokens_per_second']:.0f}" if m["tokens_per_second"] else "",
        ]
        for row, m in zip(scored.rows, listed.values(), strict=True)
    ]
    results.print("", drawn(tables.Table("", [*headings, "size", "tok/s"], rows)), "")
    legend = [f"{mark} is the baseline {printable(name)}." for mark, name in marks.items()]
    if alike := [n for n, each in metrics.get("speed", {}).items() if "same_shape_as" in each]:
        legend.append(f"The tok/s of {', '.join(alike)} is that of base, which has the same shape.")
    if legend:
        results.print("\n".join([*legend, ""]), soft_wrap=True)
    for table in tables.further_tables(listed, final=list(models)[-1]):
        results.print(printable(table.title), style="bold", soft_wrap=True)
        results.print(drawn(table), "")

    if timing := metrics.get("timing"):
        print_timing(timing)
    if budget := budget_sentences(metrics.get("budget")):
        results.print("\n".join([*budget, ""]), soft_wrap=True)
    if searching := search_sentences(metrics):
        results.print("\n".join([*searching, ""]), soft_wrap=True)
    for caution in tables.cautions(listed):
        results.print(caution, soft_wrap=True)
    if (audit := metrics.get("audit")) and audit[measure.key]:
        results.print(without_solving(audit), soft_wrap=True)
    if (gguf := metrics.get("gguf")) and not gguf["evaluated"]:
        results.print("The GGUF file was not evaluated: llama-server was not on the PATH.")
    page = os.path.relpath(workspace.reports / "report.html")
    opening = "Agreement with the teacher, on" if measure == AGREEMENT else "On"
    problems = measure.problems(models["base"]["n"], "test")
    results.print(f"{opening} {problems}. The report is {page}.", soft_wrap=True)


def print_timing(timing: Mapping[str, Any]) -> None:
    table = timings.timing_table(timing)
    results.print(table.title, style="bold", soft_wrap=True)
    results.print(drawn(table), "")
    for name in list(timing["models"])[1:]:
        sentences = timings.speed_sentences(timing, name)
        results.print("\n".join([*map(printable, sentences), ""]), soft_wrap=True)


def drawn(table: tables.Table) -> Table:
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for place, heading in enumerate(table.headings):
        if place < table.text_columns:
            shown.add_column(heading, overflow="fold")
        else:  # A heading such as `loss per token` is broken, so that 80 columns hold the table.
            shown.add_column(heading.replace(" per ", "\nper\n"), justify="right", no_wrap=True)
    for row in table.rows:
        shown.add_row(*row)
    return shown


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
