"""`nightschool run`."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightschool.errors import InputError
from nightschool.progress import console
from nightschool.workspace import STAGES, Workspace

from ..stage_names import named_stages
from ..terminal import print_scores, stdout_to_stderr

if TYPE_CHECKING:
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

    from ..dvc_graph import prepare, stage_graph
    from ..steps import Run

    settings = read_settings(workspace.params)
    prepare(workspace)
    graph = stage_graph(workspace)
    targets, kept = named_stages(targets, graph), set(named_stages(keep, graph))
    forced = set(targets if force else [])
    _check_keep(workspace, kept, forced)
    shutil.rmtree(workspace.scratch())

    run = Run(workspace, settings, forced, kept)
    graph = _up_to(targets or list(graph), graph)
    # A stage of the user's that makes a source must have run before that source is pinned.
    run.advance(_up_to(graph.get("pin", []), graph))
    if update:
        update_revisions(workspace, settings)
    run.pins = current_pins(workspace, settings)
    write_pins(run.pins)
    run.advance(graph)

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
    except InputError:
        return True


def _up_to(targets: list[str], graph: Mapping[str, list[str]]) -> dict[str, list[str]]:
    needed = set(targets)
    for stage in reversed(list(graph)):
        if stage in needed:
            needed.update(graph[stage])
    return {stage: upstream for stage, upstream in graph.items() if stage in needed}


def _check_keep(workspace: Workspace, kept: set[str], forced: set[str]) -> None:
    for stage in sorted(kept):
        if stage in forced:
            raise InputError(f"{stage} cannot be both kept and forced. Leave one out.")
        if stage in STAGES and not (workspace.artifacts(stage) / "manifest.json").exists():
            raise InputError(f"{stage} has no outputs to keep. Run it without --keep.")
