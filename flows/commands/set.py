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
    from nightschool.config.settings import parse_settings
    from nightschool.config.yaml import yaml_codec
    from nightschool.core.records import replace_text

    workspace = Workspace.find()
    text = edited(workspace.params, assignments)
    if any(each.startswith("nightly") and "cron" in each for each in assignments):
        from ..prefect.cron import next_nights
        from ..prefect.flow import configure

        configure(workspace)
        values = yaml_codec(keep_comments=False).load(text)
        next_nights(parse_settings(values, workspace.params.name).nightly)
    replace_text(workspace.params.resolve(), text)
