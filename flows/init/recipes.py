"""The workspaces that the recipes describe."""

from pathlib import Path

from nightschool.config.settings import read_settings
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.examples import bar_charts, flights, large_numbers, shop
from nightschool.examples.files import write_problems
from nightschool.examples.word_problems import LONG_RL_FILES, write_word_problems

from ..dvc.template import template_folder
from .contents import RAW, Contents

QUICKSTART = "quickstart"


def from_recipe(recipe: str, data: Path | None) -> Contents:
    """A recipe's workspace. Those of its files that are not shipped or generated are in `data`."""
    template = template_folder()
    recipes = {QUICKSTART: template / "params.yaml"}
    recipes |= {path.stem: path for path in sorted(template.glob("recipes/*.yaml"))}
    if recipe not in recipes:
        raise InputError(f"There is no recipe {recipe}. Choose from {', '.join(recipes)}.")

    copies: dict[str, Path] = {}
    if recipe == QUICKSTART:
        copies |= {f"{RAW}/{path.name}": path for path in template.glob(f"{RAW}/*.jsonl")}
    if (plugin := template / f"recipes/{recipe}.py").exists():
        copies[f"plugins/{plugin.name}"] = plugin
    generate, generated = _GENERATED.get(recipe, (None, []))
    paths = {source.path for source in read_settings(recipes[recipe]).data.sources}
    needed = sorted(path for path in paths - {*copies, *generated} if path.startswith(f"{RAW}/"))
    copies |= _found_in(data, [path.removeprefix(f"{RAW}/") for path in needed], recipe)
    return Contents(recipes[recipe].read_bytes(), copies, generated, generate)


def _found_in(data: Path | None, names: list[str], recipe: str) -> dict[str, Path]:
    needs = f"The {recipe} recipe needs {' and '.join(names)}"
    if data is None:
        if names:
            raise InputError(
                f"{needs}. Name their folder with --from. docs/recipes.md says where to get them."
            )
        return {}
    if not names:
        raise InputError(
            f"The {recipe} recipe has its own data. Leave out --from, or leave out --recipe to "
            "have the settings chosen for your data."
        )
    if missing := [name for name in names if not (data / name).is_file()]:
        lack = f"has no {' or '.join(missing)}" if data.is_dir() else "is no folder"
        raise InputError(f"{needs}, and {data} {lack}. Give --from the folder that holds them.")
    return {f"{RAW}/{name}": data / name for name in names}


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


def _build_verifier(folder: Path) -> None:
    flights.write_flights(folder / "data/raw")


def _build_vision(folder: Path) -> None:
    bar_charts.write_bar_charts(folder / "data/raw")


def _build_agent(folder: Path) -> None:
    write_problems(folder / "data/raw", "tasks", ({"seed": seed} for seed in range(1000)))


_GENERATED = {
    "smoke": (_build_smoke, ["models/base", "models/teacher", "data/raw/sums.jsonl"]),
    "long-rl": (_build_long_rl, [f"data/raw/{name}.jsonl" for name in LONG_RL_FILES]),
    "verifier": (_build_verifier, [f"data/raw/{name}.jsonl" for name in flights.FILES]),
    "vision": (
        _build_vision,
        ["data/raw/charts", *(f"data/raw/{name}.jsonl" for name in bar_charts.FILES)],
    ),
    "agent": (_build_agent, ["data/raw/tasks.jsonl"]),
    "calculator": (_build_calculator, [f"data/raw/{name}.jsonl" for name in large_numbers.FILES]),
    "sql": (shop.write_shop, [shop.DATABASE, *(f"data/raw/{name}.jsonl" for name in shop.FILES)]),
}
"""For each recipe whose files are generated: the function that makes them, and their paths."""
