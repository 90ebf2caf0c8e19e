"""Recipes that take their data from a folder of the user's."""

import re
from pathlib import Path

import pytest

from nightschool.core.errors import InputError
from nightschool.flows.commands.init import init
from nightschool.flows.init.recipes import from_recipe

RECIPES = Path(__file__).parents[3] / "recipes"


def folder_for(recipe, folder):
    folder.mkdir(parents=True)
    for name in re.findall(r"data/raw/([\w.]+)", (RECIPES / f"{recipe}.yaml").read_text()):
        (folder / name).write_text(f"rows of {name}")
    return folder


def test_the_files_that_a_recipe_names_are_copied_with_its_plugin(tmp_path):
    data = folder_for("slots", tmp_path / "snips")
    named = {path.name: path.read_text() for path in data.iterdir()}
    (data / "other.json").write_text("[]")
    init(tmp_path / "new", "slots", data)
    assert named
    assert {path.name: path.read_text() for path in tmp_path.glob("new/data/raw/*")} == named
    assert (tmp_path / "new/plugins/slots.py").read_text() == (RECIPES / "slots.py").read_text()


def test_data_that_already_lies_in_place_is_left_there(tmp_path):
    init(tmp_path, "intents", folder_for("intents", tmp_path / "data/raw"))
    assert (tmp_path / "data/raw/train.csv").read_text() == "rows of train.csv"


def test_a_missing_file_is_named_and_nothing_is_written(tmp_path):
    data = folder_for("intents", tmp_path / "banking77")
    (data / "test.csv").unlink()
    for given, cause in [
        (None, "Name their folder with --from"),
        (data, "has no test.csv"),
        (data / "train.csv", "is no folder"),
    ]:
        with pytest.raises(InputError, match=f"needs test.csv and train.csv.*{cause}"):
            init(tmp_path / "new", "intents", given)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "recipe",
    [
        "quickstart",
        "smoke",
        "long-rl",
        "calculator",
        "sql",
        "verifier",
        "agent",
        "vision",
        "gsm8k",
        "24gb",
        "thinking",
    ],
)
def test_a_recipe_with_its_own_data_takes_no_folder(recipe, tmp_path):
    assert from_recipe(recipe, None).params
    with pytest.raises(InputError, match="has its own data"):
        from_recipe(recipe, tmp_path)
