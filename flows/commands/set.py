"""`nightschool set`."""

from typing import Annotated

from typer import Argument

from nightschool.core.workspace import Workspace

from ..api import operations


def set_values(
    assignments: Annotated[
        list[str], Argument(metavar="KEY=VALUE...", help="Such as rl.steps=200. Values are YAML.")
    ],
) -> None:
    """Check new settings, then write them to params.yaml."""
    operations.set_values(Workspace.find(), assignments)
