"""`nightschool run`."""

import json
from typing import Annotated

from typer import Argument, Option

from nightschool.core.workspace import Workspace

from ..api import operations
from ..terminal import print_scores, stdout_to_stderr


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
    workspace = Workspace.find()
    with stdout_to_stderr():
        done = operations.run(workspace, stages or [], force, keep or [], update)
    if as_json:
        print(json.dumps(done))
    elif "report" in done.ran + done.cached:
        print_scores(workspace)
