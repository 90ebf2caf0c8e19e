"""The `nightschool` command."""

import sys

import typer

from nightschool.core.console import console
from nightschool.core.text import printable

from .commands import ask, check, doctor, gc, grade, init, nightly, releases, run, show, status
from .commands.compare import compare
from .commands.rehearse import rehearse
from .commands.serve import serve
from .commands.set import set_values
from .commands.sweep import sweep
from .entry import expected_failure, set_up_process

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
app.command()(compare)
app.command()(sweep)
app.command()(ask.ask)
app.command()(serve)
app.command()(check.check)
app.command()(grade.grade)
app.command()(nightly.nightly)
app.command()(releases.releases)
app.command()(releases.rollback)
app.command()(releases.pull)
app.command()(doctor.doctor)
app.command()(gc.gc)


def main() -> None:
    set_up_process()
    try:
        app()
    except Exception as error:
        if not (failure := expected_failure(error)):
            raise
        console.print(f"error: {printable(str(failure))}")
        sys.exit(failure.exit_status)
