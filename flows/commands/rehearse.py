"""`nightschool rehearse`."""

import json
from typing import TYPE_CHECKING, Annotated

from rich import box
from rich.table import Table
from typer import Option

from nightschool.core.console import duration
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report.figures import size

from ..api import operations
from ..api.results import Estimate
from ..terminal import results, stdout_to_stderr

if TYPE_CHECKING:
    from nightschool.config.settings import Settings


def rehearse(
    as_json: Annotated[bool, Option("--json", help="Print the estimates as JSON.")] = False,
) -> None:
    """Run every stage on a few rows, and estimate the full run."""
    from nightschool.config.settings import read_settings

    workspace = Workspace.find()
    settings = read_settings(workspace.params)
    with stdout_to_stderr():
        expected = operations.rehearse(workspace)
    if as_json:
        print(json.dumps(expected))
    else:
        _print(expected, settings)


def _print(expected: Estimate, settings: "Settings") -> None:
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

    summary = (
        f"A run with nothing cached should take about {duration(expected.seconds)}, and "
        f"{size(expected.disk_bytes)} of disk with its checkpoints."
    )
    if expected.paid_tokens:
        summary += (
            f" It should ask the endpoint for about {expected.paid_tokens:,} tokens, or "
            f"{expected.most_paid_tokens:,} if every reply runs to its limit."
        )
    results.print("", table, "")
    results.print(summary, soft_wrap=True)
