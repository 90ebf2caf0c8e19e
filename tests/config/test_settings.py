import re
from pathlib import Path

import pytest

from nightschool.config.editing import edited
from nightschool.config.settings import Settings, read_settings
from nightschool.core.errors import InputError

ROOT = Path(__file__).parents[2]


@pytest.fixture
def params(tmp_path):
    def write(text):
        (tmp_path / "params.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "params.yaml"

    return write


@pytest.mark.parametrize("recipe", [ROOT / "params.yaml", *ROOT.glob("recipes/*.yaml")], ids=str)
def test_every_recipe_loads_and_survives_an_edit(recipe):
    settings = read_settings(recipe)
    assert Settings.model_validate(settings.model_dump(mode="json")) == settings
    assert edited(recipe, [f"seed={settings.seed}"]) == recipe.read_text()


@pytest.mark.parametrize("text", ["{}", "sft:\n  # epochs: 3\n", "\ufeffseed: 0\r\n"])
def test_what_is_left_out_has_its_default(text, params):
    assert read_settings(params(text)) == Settings()


@pytest.mark.parametrize("text", ["", "\n", "# nothing\n"])
def test_an_empty_file_is_not_taken_for_every_default(text, params):
    for read in (read_settings, lambda path: edited(path, ["seed=1"])):
        with pytest.raises(InputError, match=r"holds no settings.*write `seed: 0`"):
            read(params(text))


def test_an_exponent_without_a_point_is_a_number(params):
    assert read_settings(params("sft: {learning_rate: 1e-5}")).sft.learning_rate == 1e-5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "sft: {learning_rte: 1}",
            "sft.learning_rte is not a setting. Did you mean learning_rate?",
        ),
        ("sft: {lr: 1}", "sft.lr is not a setting. Did you mean learning_rate?"),
        ("data: {sources: [{path: a, teacher: {model: m, n: 3}}]}", "Did you mean samples?"),
        ("data: {sources: [{path: a, answer: b}]}", "mean data.sources.0.columns.answer or"),
        ("sft: {7: 1}", "sft.7"),
        ("quantise: {}", "Did you mean quantize?"),
        ("sft: {lora: {rnak: 2}}", "Did you mean rank?"),
        ("data: {sources: [{path: a, rol: test}]}", "Did you mean role?"),
        ("rl: {steps: 0}", "rl.steps is 0, and should be greater than 0."),
        ("rl: {steps: '3'}", "rl.steps is '3', and should be a valid integer."),
        ("rl: {enabled: no}", "rl.enabled is 'no', and should be a valid boolean."),
        ("sft: {learning_rate: .nan}", "should be a finite number"),
        ("sft: false", "sft is False, and should be a section"),
        ("quantize: {scheme: W3}", "'W8A16', 'W4A16'"),
        ("difficulty: {hard_up_to: 1.0}", "difficulty: hard_up_to must be less than easy_from."),
        ("seed: 1\nseed: 2", "line 2 is not valid YAML"),
        ("- a", "must hold sections"),
        ("seed: 0".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_wrong_setting_is_named_with_its_cure(text, message, params):
    with pytest.raises(InputError, match=re.escape(message)):
        read_settings(params(text))


def test_an_edit_keeps_the_comments(params):
    path = params("# Mine.\nrl:\n  steps: 3 # Few.\ndistill:\n  student: null\n")
    assert edited(path, ["rl.steps=4", "sft.lora.rank=8"]) == (
        "# Mine.\nrl:\n  steps: 4 # Few.\ndistill:\n  student: null\nsft:\n  lora:\n    rank: 8\n"
    )


def test_an_edit_reaches_into_lists_and_takes_prose_as_it_is(params):
    path = params("data:\n  sources: [data/raw]\nrl: {steps: -1}\n")
    changes = ["data.sources.0.cap=5", "prompt.system=Note: #1 [a=b]", "rl.steps=1"]
    settings = read_settings(params(edited(path, changes)))
    assert (settings.data.sources[0].path, settings.data.sources[0].cap) == ("data/raw", 5)
    assert settings.prompt.system == "Note: #1 [a=b]"


def test_an_edit_takes_a_template_of_columns_with_or_without_quotes(params):
    changes = ["data.sources.0.columns.question={a} {b}", "data.sources.0.columns.answer='{c}'"]
    text = edited(params("data: {sources: [a.csv]}"), changes)
    columns = read_settings(params(text)).data.sources[0].columns
    assert (columns.question, columns.answer) == ("{a} {b}", "{c}")


@pytest.mark.parametrize(
    "change", ["rl.steps", "=1", "rl.stps=1", "seed.x=1", "merge.weights.3=1", "rl.steps=["]
)
def test_a_wrong_edit_is_refused(change, params):
    with pytest.raises(InputError):
        edited(params("seed: 0\nmerge: {weights: [0.5]}\n"), [change])
