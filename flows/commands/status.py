"""`nightschool status`."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from rich.table import Table
from rich.text import Text
from typer import Option

from nightschool.core.console import duration
from nightschool.core.errors import BusyError
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace

from ..terminal import results

_STYLES = {"cached": "green", "stale": "yellow", "running": "cyan", "disabled": "dim"}


def status(as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Say what would run, and why."""
    from nightschool.config.settings import read_settings
    from nightschool.pins.pins import current_pins, write_pins

    from ..dvc.plan import plan_stages
    from ..dvc.reasons import awaited, state, why
    from ..dvc.repo import prepare, stage_graph
    from ..lock import if_idle
    from ..rehearsal.stored import expected_times

    workspace = Workspace.find()
    settings = read_settings(workspace.params)
    prepare(workspace)
    pins = current_pins(workspace, settings)
    # A run in progress keeps the pins that it started with.
    with suppress(BusyError), if_idle(workspace):
        write_pins(pins)

    names = [name for name in stage_graph(workspace) if name != "pin"]
    plans = plan_stages(workspace, pins)
    times = expected_times(workspace, settings, pins)
    stages = []
    for name in names:
        plan = replace(plans[name], waiting_on=awaited(plans[name], plans, settings))
        stage: dict[str, Any] = {
            "name": name,
            "state": state(plan, settings),
            "why": why(plan, workspace, pins),
        }
        if stage["state"] == "disabled":
            stage["why"] = f"{name.rpartition('@')[2]}.enabled is false"
        if stage["state"] in ("stale", "waiting"):
            stage |= times.get(name, {})
        stages.append(stage)
    if as_json:
        print(json.dumps({"stages": stages}))
        return
    timed = [stage["seconds"] for stage in stages if "seconds" in stage]
    table = Table.grid(padding=(0, 2))
    for stage in stages:
        shown = Text(stage["state"], _STYLES.get(stage["state"], ""))
        time = f"about {duration(stage['seconds'])}" if "seconds" in stage else ""
        table.add_row(stage["name"], shown, *([time] if timed else []), printable(stage["why"]))
    results.print(table)
    if timed:
        untimed = sum(stage["state"] in ("stale", "waiting") for stage in stages) - len(timed)
        rest = (
            f", without the {untimed} that `nightschool rehearse` could estimate" if untimed else ""
        )
        results.print(f"\nThese stages take about {duration(sum(timed))}{rest}.", soft_wrap=True)
