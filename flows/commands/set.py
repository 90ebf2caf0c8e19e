"""`nightschool set`."""

from typing import Annotated

from typer import Argument

from nightschool.core.workspace import Workspace


def set_values(
    assignments: Annotated[
        list[str], Argument(metavar="KEY=VALUE...", help="Such as rl.steps=200. Values are YAML.")
    ],
) -> None:
    """Check new settings, then write them to params.yaml."""
    from nightschool.config.editing import edited
    from nightschool.core.records import replace_text

    params = Workspace.find().params
    replace_text(params.resolve(), edited(params, assignments))
