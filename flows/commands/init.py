"""`nightschool init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nightschool.core.console import console
from nightschool.core.text import printable

from ..api import operations

_RECIPES = (
    "quickstart (the default), smoke, long-rl, calculator, sql, intents, slots, 24gb, gsm8k or "
    "thinking."
)
_FROM = "Your file or folder of problems, to choose the settings for. With --recipe, its data."
_WITH = "A setting of the source that --from cannot tell, such as grader=set. Repeat it."


def init(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to make it.")] = Path(),
    recipe: Annotated[str | None, Option(help=_RECIPES)] = None,
    data: Annotated[Path | None, Option("--from", help=_FROM)] = None,
    given: Annotated[list[str] | None, Option("--with", metavar="KEY=VALUE", help=_WITH)] = None,
) -> None:
    """Make a workspace, from a recipe or for your own data."""
    made = operations.init(folder, recipe, data, given or [])
    enter = "" if folder == Path() else f" in {folder}"
    console.print(printable(f"Made a workspace {made}. Next, `nightschool run`{enter}."))
