"""`nightschool init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nightschool.core.console import console
from nightschool.core.text import printable

from ..init.contents import write_workspace
from ..init.recipes import QUICKSTART, from_recipe


def init(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to make it.")] = Path(),
    recipe: Annotated[
        str | None,
        Option(
            help="quickstart (the default), smoke, long-rl, calculator, sql, gsm8k, intents or slots."
        ),
    ] = None,
    data: Annotated[Path | None, Option("--from", help="The folder of the recipe's data.")] = None,
) -> None:
    """Make a workspace."""
    recipe = QUICKSTART if recipe is None else recipe
    write_workspace(folder, from_recipe(recipe, data))
    enter = "" if folder == Path() else f" in {printable(str(folder))}"
    console.print(f"Made a workspace from the {recipe} recipe. Next, `nightschool run`{enter}.")
