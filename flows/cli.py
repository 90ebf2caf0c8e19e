"""The `nightschool` command."""

import sys

import typer

from nightschool.errors import NightschoolError
from nightschool.flows.commands import check, grade
from nightschool.progress import console
from nightschool.telemetry import disable_telemetry

app = typer.Typer(
    help="From a base model and a file of checkable problems to a small, fast reasoning model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (check.check, grade.grade):
    app.command()(command)


def main() -> None:
    disable_telemetry()
    try:
        app()
    except NightschoolError as error:
        console.print(f"error: {error}")
        sys.exit(error.exit_status)
