"""`nightschool run`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightschool.core.console import console
from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.stages import STAGES
from nightschool.core.workspace import Workspace

from ..terminal import named_stages, print_scores, stdout_to_stderr

if TYPE_CHECKING:
    from ..run import Run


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
    with exclusive(workspace, "run"), stdout_to_stderr():
        console.print("Checking what is stale.", style="dim")
        done = _run(workspace, stages or [], force, keep or [], update)
    if as_json:
        print(json.dumps({"ran": done.ran, "cached": done.cached, "samples": done.samples}))
    elif "report" in done.ran + done.cached:
        print_scores(workspace)


def _run(
    workspace: Workspace, targets: list[str], force: bool, keep: list[str], update: bool
) -> "Run":
    from nightschool.config.settings import read_settings

    from ..run import Run

    run = Run(workspace, read_settings(workspace.params))
    targets = named_stages(targets, run.graph)
    run.forced, run.kept = targets if force else [], named_stages(keep, run.graph)
    _check_keep(workspace, set(run.kept), set(run.forced))
    run.pin(update=update)
    run.up_to(targets)

    if not run.ran:
        console.print("Nothing is stale.")
    elif _moved_on(workspace, run.pins):
        console.print(
            "warning: settings, code or sources changed during the run, so run again. If a stage "
            "of yours makes a source, list that file under the `deps` of pin in dvc.yaml."
        )
    return run


def _moved_on(workspace: Workspace, pins: Mapping[Path, str]) -> bool:
    from nightschool.config.settings import read_settings
    from nightschool.pins.pins import current_pins

    try:
        return current_pins(workspace, read_settings(workspace.params)) != pins
    except NightschoolError:
        return True


def _check_keep(workspace: Workspace, kept: set[str], forced: set[str]) -> None:
    for stage in sorted(kept):
        if stage in forced:
            raise InputError(f"{stage} cannot be both kept and forced. Leave one out.")
        if stage in STAGES and not (workspace.artifacts(stage) / "manifest.json").exists():
            raise InputError(f"{stage} has no outputs to keep. Run it without --keep.")
