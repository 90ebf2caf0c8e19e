"""`nightschool init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.text import printable

from ..init.contents import refuse_to_replace, write_workspace
from ..init.recipes import QUICKSTART, from_recipe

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
    refuse_to_replace(folder)
    if data is not None and recipe is None:
        from ..init.from_data import from_data  # Slow to import.
        from ..init.machine import this_machine

        contents, lines = from_data(data, given or [], this_machine())
        made = f"for {data}"
    elif given:
        raise InputError(
            "--with goes with --from and no recipe. To change a recipe, use `nightschool set`."
        )
    else:
        recipe = QUICKSTART if recipe is None else recipe
        contents, lines = from_recipe(recipe, data), []
        made = f"from the {recipe} recipe"
    write_workspace(folder, contents)

    enter = "" if folder == Path() else f" in {folder}"
    for line in (*lines, f"Made a workspace {made}. Next, `nightschool run`{enter}."):
        console.print(printable(line))
