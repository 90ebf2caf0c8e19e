"""The `nightschool` command."""

import atexit
import sys
from gc import freeze
from pathlib import Path

import typer

from nightschool.core.console import console
from nightschool.core.disk import full_disk
from nightschool.core.errors import NightschoolError
from nightschool.core.host import share_cores
from nightschool.core.telemetry import disable_telemetry
from nightschool.core.text import printable

from .commands import ask, check, doctor, gc, grade, init, nightly, releases, run, show, status
from .commands.rehearse import rehearse
from .commands.set import set_values

app = typer.Typer(
    help="From a base model and a file of checkable problems to a small, fast reasoning model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(init.init)
app.command()(run.run)
app.command()(rehearse)
app.command()(status.status)
app.command("set")(set_values)
app.command()(show.show)
app.command()(ask.ask)
app.command()(check.check)
app.command()(grade.grade)
app.command()(nightly.nightly)
app.command()(releases.releases)
app.command()(releases.rollback)
app.command()(releases.pull)
app.command()(doctor.doctor)
app.command()(gc.gc)


def main() -> None:
    atexit.register(freeze)  # Python's last garbage collection takes 0.3 s.
    disable_telemetry()
    share_cores()
    try:
        app()
    except NightschoolError as error:
        console.print(f"error: {printable(str(error))}")
        sys.exit(error.exit_status)
    except Exception as error:
        full = full_disk(Path(), error)
        if not (full or isinstance(error, OSError)):
            raise
        console.print(f"error: {printable(str(full or error))}")
        sys.exit(1)
