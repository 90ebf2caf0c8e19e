"""The `nightschool` command."""

import sys

import typer

from nightschool.errors import NightschoolError
from nightschool.progress import console
from nightschool.telemetry import disable_telemetry
from nightschool.threads import share_cores

from .commands import ask, check, grade, init, run, show, status
from .commands.set import set_values
from .terminal import printable

app = typer.Typer(
    help="From a base model and a file of checkable problems to a small, fast reasoning model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(init.init)
app.command()(run.run)
app.command()(status.status)
app.command("set")(set_values)
app.command()(show.show)
app.command()(ask.ask)
app.command()(check.check)
app.command()(grade.grade)


def main() -> None:
    disable_telemetry()
    share_cores()
    try:
        app()
    except NightschoolError as error:
        console.print(f"error: {printable(str(error))}")
        sys.exit(error.exit_status)
    except OSError as error:  # A full disk, a read-only folder.
        console.print(f"error: {printable(str(error))}")
        sys.exit(1)
