"""`nightschool status`."""

import json
from typing import Annotated

from rich.table import Table
from rich.text import Text
from typer import Option

from nightschool.core.console import duration
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace

from ..api import operations
from ..terminal import results

_STYLES = {"cached": "green", "stale": "yellow", "running": "cyan", "disabled": "dim"}


def status(as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Say what would run, and why."""
    found = operations.status(Workspace.find())
    if as_json:
        print(json.dumps(found))
        return
    timed = [stage.seconds for stage in found.stages if stage.seconds is not None]
    table = Table.grid(padding=(0, 2))
    for stage in found.stages:
        shown = Text(stage.state, _STYLES.get(stage.state, ""))
        time = "" if stage.seconds is None else f"about {duration(stage.seconds)}"
        table.add_row(stage.name, shown, *([time] if timed else []), printable(stage.why))
    results.print(table)
    if timed:
        untimed = sum(stage.state in ("stale", "waiting") for stage in found.stages) - len(timed)
        rest = (
            f", without the {untimed} that `nightschool rehearse` could estimate" if untimed else ""
        )
        results.print(f"\nThese stages take about {duration(sum(timed))}{rest}.", soft_wrap=True)
