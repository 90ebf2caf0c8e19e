"""`nightschool init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.examples import large_numbers, shop
from nightschool.examples.word_problems import LONG_RL_FILES, write_word_problems

from ..dvc.template import template_folder


def init(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to make it.")] = Path(),
    recipe: Annotated[
        str, Option(help="quickstart, smoke, long-rl, calculator, sql or gsm8k.")
    ] = "quickstart",
) -> None:
    """Make a workspace."""
    from ..dvc.repo import prepare

    template = template_folder()
    recipes = {"quickstart": template / "params.yaml"}
    recipes |= {path.stem: path for path in sorted(template.glob("recipes/*.yaml"))}
    if recipe not in recipes:
        raise InputError(f"There is no recipe {recipe}. Choose from {', '.join(recipes)}.")

    copies = {"dvc.yaml": template / "dvc.yaml", "params.yaml": recipes[recipe]}
    if recipe == "quickstart":
        copies = {f"data/raw/{p.name}": p for p in template.glob("data/raw/*.jsonl")} | copies
    build, built = _GENERATED.get(recipe, (None, []))
    if taken := [name for name in [*copies, *built] if (folder / name).exists()]:
        raise InputError(
            f"{folder / taken[-1]} is already there, and init replaces nothing. Name a new folder."
        )

    (folder / ".dvc").mkdir(parents=True, exist_ok=True)
    if build:
        build(folder)
    if not (folder / ".dvc/config").exists():
        copies[".dvc/config"] = template / ".dvc/config"
    for name in (".gitignore", ".dvcignore"):
        _add_lines(template / name, folder / name)
    for name, source in copies.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source.read_bytes())
    prepare(Workspace(folder.resolve()))

    enter = "" if folder == Path() else f" in {folder}"
    console.print(f"Made a workspace from the {recipe} recipe. Next, `nightschool run`{enter}.")


def _build_smoke(folder: Path) -> None:
    console.print("Training two tiny models, which takes a few seconds.")
    from transformers.utils.logging import disable_progress_bar

    from nightschool.examples.sums import write_sums
    from nightschool.examples.tiny_model import write_tiny_models

    disable_progress_bar()
    write_tiny_models(folder / "models")
    write_sums(folder / "data/raw/sums.jsonl")


def _build_long_rl(folder: Path) -> None:
    write_word_problems(folder / "data/raw", LONG_RL_FILES, seed="long rl")


def _build_calculator(folder: Path) -> None:
    large_numbers.write_large_numbers(folder / "data/raw")


_GENERATED = {
    "smoke": (_build_smoke, ["models/base", "models/teacher", "data/raw/sums.jsonl"]),
    "long-rl": (_build_long_rl, [f"data/raw/{name}.jsonl" for name in LONG_RL_FILES]),
    "calculator": (_build_calculator, [f"data/raw/{name}.jsonl" for name in large_numbers.FILES]),
    "sql": (shop.write_shop, [shop.DATABASE, *(f"data/raw/{name}.jsonl" for name in shop.FILES)]),
}
"""For each recipe whose files are generated: the function that makes them, and their paths."""


def _add_lines(source: Path, target: Path) -> None:
    own = target.read_bytes() if target.exists() else b""
    known = set(filter(None, own.splitlines()))
    added = [line + b"\n" for line in source.read_bytes().splitlines() if line not in known]
    target.write_bytes(own + (b"\n" if own else b"") + b"".join(added))
