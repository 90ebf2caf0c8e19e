"""From the command's arguments to the combinations that run."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from nightschool.config.editing import edited
from nightschool.core.errors import InputError
from nightschool.flows.sweep.grid import combinations, parse_grid
from nightschool.flows.sweep.results import Sweep, SweepRun


@pytest.fixture
def params(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("sft: {epochs: 1}\nprefer: {enabled: false}\nquantize: {enabled: true}\n")
    return path


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("sft.learning_rate=1e-4,3.0e-4, 1", [0.0001, 0.0003, 1]),
        ("merge.method=[linear, ties],linear", [["linear", "ties"], "linear"]),
        ("a=null,{rank: 8, targets: [q, v]}", [None, {"rank": 8, "targets": ["q", "v"]}]),
        ("""a="x, y",'z,]',true,"true",it's""", ["x, y", "z,]", True, "true", "it's"]),
        ('prompt.system=Note: be brief #1,"A, b",""', ["Note: be brief #1", "A, b", ""]),
        ("prompt.answer=boxed,Answer: {answer}", ["boxed", "Answer: {answer}"]),
    ],
)
def test_values_are_yaml_and_may_hold_commas(argument, values):
    assert list(parse_grid([argument]).values()) == [values]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["seed"], "not of the form KEY=A,B"),
        (["seed=1,2", "seed=3"], "given twice"),
        (["seed=1,,2"], "empty value"),
        (["prompt.system="], "empty value"),
        (["merge.method=[linear,ties"], "not valid YAML"),
        (["prompt.system=Think, then answer."], "Quote each value"),
        (["prompt.system=a,b", "seed=1,2020-01-01"], "seed cannot be"),
        (["sft.learning_rate=1e-4,-1"], "With sft.learning_rate=-1, params.yaml has settings to"),
        (["sft.learning_rat=1,2"], "learning_rat is not a setting"),
        (["synthesize.min_tokens=8,32", "synthesize.max_tokens=64,16"], "must not exceed"),
        (["runtime.batch_size=8,16"], "No stage's result depends on the runtime settings"),
        (["release.keep=1,2", "seed=1,2"], "Every value of release.keep"),
        (["prefer.learning_rate=1e-4,1e-5"], "Add prefer.enabled=true"),
        (["quantize.samples=8,16", "release.model=sft"], "Add --model quantize"),
        (["evaluate.speed_trials=1,2"], "the same dev answers"),
        (["model.replay=0.1,0.2"], "the same dev answers"),
        (["sft.learning_rate=1e-4,0.0001"], "Give values that differ"),
    ],
)
def test_a_bad_grid_is_refused(params, arguments, said):
    with pytest.raises(InputError, match=said):
        combinations(params, parse_grid(arguments))


@pytest.mark.parametrize("grid", [{}, {"seed": []}, {"seed": 1}, {"model.name": "ab"}])
def test_a_grid_from_python_needs_lists(params, grid):
    with pytest.raises(InputError, match="values"):
        combinations(params, grid)


def test_every_distinct_combination_is_made_once(params):
    grid = {"prefer.enabled": [True, False], "prefer.batch_size": np.array([2, 4])}
    made = combinations(params, grid | {"runtime.batch_size": [8]}, "prefer")
    assert [(each.model, *each.values.values()) for each in made] == [
        ("prefer", True, 2, 8),
        ("prefer", True, 4, 8),
        ("sft", False, 2, 8),
    ]
    assert [each.settings.prefer.batch_size for each in made] == [2, 4, 2]


def test_the_model_to_be_released_is_ranked_unless_another_is_named(params):
    grid = {"seed": [1, 2]}
    assert combinations(params, grid)[0].target == "evaluate@quantize"
    assert combinations(params, grid | {"release.model": ["sft"]})[0].target == "evaluate@sft"
    assert combinations(params, grid, "base")[0].target == "evaluate@base"
    with pytest.raises(InputError, match="curate makes no model"):
        combinations(params, grid, "curate")


def test_a_name_stands_for_the_settings_that_shape_the_model(params):
    def name(*arguments, model="sft"):
        return combinations(params, parse_grid(arguments), model)[0].name

    first = name("sft.learning_rate=1e-4,1e-3")
    assert first == name("sft.learning_rate=0.0001", "sft.epochs=1", "rl.steps=7")
    assert first != name("sft.learning_rate=1e-4", "sft.epochs=2")
    assert first != name("sft.learning_rate=1e-4", model="quantize")


def test_the_line_that_adopts_a_run_gives_the_params_that_it_ran_with(params):
    grid = {
        "prompt.system": ['Say "hi", it\'s $HOME: #1'],
        "sft.learning_rate": [1e-5],
        "sft.lora": [{"rank": 4}],
        "model.name": [Path("my models/1.5")],
        "data.sources.0": ["true"],
    }
    params.write_text("data: {sources: [a]}")
    (made,) = combinations(params, grid)
    assert made.settings.prompt.system == grid["prompt.system"][0]
    assert made.settings.data.sources[0].path == "true"
    adopt = Sweep([SweepRun(made.name, made.values, made.model)], "accuracy").adopt
    assert edited(params, shlex.split(adopt)[2:]) == made.params
