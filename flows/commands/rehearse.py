"""`nightschool rehearse`."""

import json
from typing import TYPE_CHECKING, Annotated

from rich import box
from rich.table import Table
from typer import Option

from nightschool.core.console import console, duration
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report.figures import size

from ..terminal import results, stdout_to_stderr

if TYPE_CHECKING:
    from nightschool.config.settings import Settings

    from ..rehearsal.estimate import RunEstimate


def rehearse(
    as_json: Annotated[bool, Option("--json", help="Print the estimates as JSON.")] = False,
) -> None:
    """Run every stage on a few rows, and estimate the full run."""
    from nightschool.config.settings import read_settings

    from ..lock import exclusive
    from ..rehearsal.estimate import estimate
    from ..rehearsal.rehearsal import rehearsed
    from ..rehearsal.stored import store_estimates

    workspace = Workspace.find()
    settings = read_settings(workspace.params)
    with exclusive(workspace, "rehearse"), stdout_to_stderr():
        with rehearsed(workspace, settings) as rehearsal:
            expected = estimate(rehearsal)
        seconds = {stage.name: stage.seconds for stage in expected.stages}
        store_estimates(workspace, settings, rehearsal.pins, seconds)
    for warning in expected.warnings:
        console.print(f"warning: {warning}")
    if as_json:
        print(json.dumps(expected.record()))
    else:
        _print(expected, settings)


def _print(expected: "RunEstimate", settings: "Settings") -> None:
    stages = [stage for stage in expected.stages if settings.enabled(stage.name)]
    columns: dict[str, list[object]] = {
        "time": [duration(stage.seconds) for stage in stages],
        "memory": [stage.peak_bytes and size(stage.peak_bytes) for stage in stages],
        "GPU memory": [stage.gpu_bytes and size(stage.gpu_bytes) for stage in stages],
        "disk": [stage.disk_bytes and size(stage.disk_bytes) for stage in stages],
        "paid tokens": [stage.paid_tokens and f"{stage.paid_tokens:,}" for stage in stages],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    table = Table("stage", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in shown:
        table.add_column(heading, justify="right", no_wrap=True)
    for stage, *cells in zip(stages, *shown.values(), strict=True):
        table.add_row(stage.name, *(str(cell or "") for cell in cells))

    total = expected.record()
    summary = (
        f"A run with nothing cached should take about {duration(total['seconds'])}, and "
        f"{size(total['disk_bytes'])} of disk with its checkpoints."
    )
    if total["paid_tokens"]:
        summary += (
            f" It should ask the endpoint for about {total['paid_tokens']:,} tokens, or "
            f"{total['most_paid_tokens']:,} if every reply runs to its limit."
        )
    results.print("", table, "")
    results.print(summary, soft_wrap=True)
