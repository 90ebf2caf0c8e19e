"""`nightschool run`."""

import json
import shutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightschool.errors import InputError
from nightschool.progress import console
from nightschool.workspace import STAGES, Workspace

from ..stage_names import named_stages
from ..terminal import print_scores, stdout_to_stderr

if TYPE_CHECKING:
    from ..forecast import Forecast
    from ..steps import Run


def run(
    stages: Annotated[list[str] | None, Argument(help="Stop after these stages.")] = None,
    force: Annotated[bool, Option("--force", help="Rerun the named stages, stale or not.")] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="STAGE", help="Accept this stale stage's outputs.")
    ] = None,
    update: Annotated[
        bool, Option("--update", help="Move hub models to their newest revisions.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print what ran, as JSON.")] = False,
) -> None:
    """Run what is stale."""
    from ..lock import exclusive

    if force and not stages:
        raise InputError("--force reruns only the stages that you name, as in `run sft --force`.")
    workspace = Workspace.find()
    with exclusive(workspace), stdout_to_stderr():
        done = _run(workspace, stages or [], force, keep or [], update)
    if as_json:
        print(json.dumps({"ran": done.ran, "cached": done.cached, "samples": done.samples}))
    elif "report" in done.ran + done.cached:
        print_scores(workspace)


def _run(
    workspace: Workspace, targets: list[str], force: bool, keep: list[str], update: bool
) -> "Run":
    from nightschool.config.settings import read_settings
    from nightschool.pins.pins import current_pins, update_revisions, write_pins

    from ..dvc_graph import prepare
    from ..forecast import forecast
    from ..pipeline import run_flow
    from ..steps import Run

    settings = read_settings(workspace.params)
    prepare(workspace)
    if update:
        update_revisions(workspace, settings)
    pins = current_pins(workspace, settings)
    write_pins(pins)
    shutil.rmtree(workspace.scratch())

    everything = forecast(workspace)
    targets = named_stages(targets, everything)
    outlook = _up_to(targets, everything) if targets else everything
    forced, kept = set(targets if force else []), set(named_stages(keep, outlook))
    _check_keep(workspace, kept, forced)

    run = Run(workspace, settings, pins, forced, kept)
    if forced or any(each.action not in ("nothing", "restore") for each in outlook.values()):
        run_flow(workspace, {stage: each.upstream for stage, each in outlook.items()}, run.step)
    else:
        for stage, each in outlook.items():
            if each.action == "restore":
                run.step(stage)
            elif stage != "pin":
                run.cached.append(stage)
        console.print("Nothing is stale.")
    return run


def _up_to(targets: list[str], everything: Mapping[str, "Forecast"]) -> dict[str, "Forecast"]:
    needed = set(targets)
    for stage in reversed(list(everything)):
        if stage in needed:
            needed.update(everything[stage].upstream)
    return {stage: each for stage, each in everything.items() if stage in needed}


def _check_keep(workspace: Workspace, kept: set[str], forced: set[str]) -> None:
    for stage in sorted(kept):
        if stage in forced:
            raise InputError(f"{stage} cannot be both kept and forced. Leave one out.")
        if stage in STAGES and not (workspace.artifacts(stage) / "manifest.json").exists():
            raise InputError(f"{stage} has no outputs to keep. Run it without --keep.")
