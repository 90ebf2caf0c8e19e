"""From a grid of values to the distinct, valid combinations of settings that a sweep runs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from nightschool.config.editing import assignment, edited, listed_values, plain_value
from nightschool.config.settings import Settings, parse_whole
from nightschool.config.stages.sampling import Decoding
from nightschool.config.yaml import yaml_codec
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.stages import MODELS, STAGES, lineage
from nightschool.core.text import printable
from nightschool.pins.settings import pinned_settings

Grid = Mapping[str, Sequence[object]]
"""The values to try for each dotted key of params.yaml."""

_EXAMPLE = "sft.learning_rate=1e-5,1e-4"


@dataclass(frozen=True)
class Combination:
    values: dict[str, Any]
    params: str
    """The text of its params.yaml."""
    settings: Settings
    model: str
    """The stage whose model is ranked."""
    name: str
    """A hash of the settings that shape that model and its dev answers."""

    @property
    def target(self) -> str:
        return f"evaluate@{self.model}"

    def __str__(self) -> str:
        return _spelled(self.values)


def parse_grid(arguments: Iterable[str]) -> dict[str, list[object]]:
    """The grid that arguments of the form `KEY=A,B` give."""
    grid: dict[str, list[object]] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (equals and all(key.split("."))):
            raise InputError(f"{argument} is not of the form KEY=A,B, as in {_EXAMPLE}.")
        if key in grid:
            raise InputError(f"{key} is given twice. List its values once, with commas between.")
        grid[key] = list(listed_values(key, text))
    return grid


def combinations(params: Path, grid: Grid, model: str | None = None) -> list[Combination]:
    """Each combination in the grid's order, without those that repeat an earlier one's result."""
    if model is not None and model not in MODELS:
        raise InputError(f"{model} makes no model to rank. Choose from {', '.join(MODELS)}.")
    if not grid:
        raise InputError(f"There is nothing to sweep. Give a setting its values, as in {_EXAMPLE}.")
    choices = {key: _choices(key, values) for key, values in grid.items()}
    every = [
        _combination(params, dict(zip(choices, values, strict=True)), model)
        for values in product(*choices.values())
    ]
    for key, values in choices.items():
        if len(values) > 1:
            _check_matters(key, every)
    distinct: dict[str, Combination] = {}
    for each in every:
        distinct.setdefault(each.name, each)
    return list(distinct.values())


def _choices(key: str, values: object) -> list[Any]:
    choices = []
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping):
        choices = [plain_value(key, each) for each in values]
    if not choices:
        raise InputError(f"{key} needs a list of the values to try, and has {values!r}.")
    return choices


def _combination(params: Path, values: dict[str, Any], model: str | None) -> Combination:
    called = f"Nothing has run. With {_spelled(values)}, {params.name}"
    text = edited(params, [assignment(*each) for each in values.items()], called=called)
    settings = parse_whole(yaml_codec(keep_comments=False).load(text), called)
    # A disabled stage passes on the model before it, and has no evaluation of its own.
    made = ["base", *filter(settings.enabled, lineage(model or settings.release.model))][-1]
    name = f"sweep-{digest(_what_shapes(made, settings))[:8]}"
    return Combination(values, text, settings, made, name)


def _what_shapes(model: str, settings: Settings) -> dict[str, Any]:
    """The stages and the settings on which the model's dev answers depend."""
    stages = sorted(filter(settings.enabled, stages_needed(f"evaluate@{model}")))
    if "scorer" in stages and not (settings.rl.enabled and settings.rl.uses_scorer):
        stages.remove("scorer")
    sections = {"model", *(section for stage in stages for section in STAGES[stage].settings)}
    values = pinned_settings(settings, sections)
    # Speed, scaling and baselines are not measured on this model's dev answers.
    decoding = values.pop("evaluate", {}).items()
    values["evaluate"] = {key: value for key, value in decoding if key in Decoding.model_fields}
    if settings.model.start == "base":  # The other keys of `model` are a warm start's.
        values["model"] = settings.model.name
    return {"stages": stages, "settings": values}


def stages_needed(stage: str) -> set[str]:
    """The stage, and every one of ours that it depends on."""
    makers = {path.partition("/")[0] for path in STAGES[stage].inputs} & STAGES.keys()
    return {stage}.union(*map(stages_needed, makers))


def _check_matters(key: str, every: Sequence[Combination]) -> None:
    """Refuse a key whose values give the same result, whatever the other keys are."""
    names: dict[str, set[str]] = {}
    for each in every:
        others = json.dumps({name: value for name, value in each.values.items() if name != key})
        names.setdefault(others, set()).add(each.name)
    if any(len(group) > 1 for group in names.values()):
        return
    section, first = key.partition(".")[0], every[0]
    if section in ("runtime", "release", "nightly"):
        cause = f"No stage's result depends on the {section} settings. Give it one value at most."
    elif not first.settings.enabled(section):
        cause = f"{section} is disabled. Add {first.settings.switch_of(section)}.enabled=true."
    elif section in ("scorer", "search"):
        cause = "A sweep ranks greedy answers, which the scorer changes only as a reward in RL."
    elif section == "select" and "rl" not in lineage(first.model):
        cause = "select comes after it. Add --model rl."
    elif section in MODELS and section not in lineage(first.model):
        cause = f"{section} comes after it. Add --model {section}."
    else:
        cause = "Give values that differ, or sweep another setting."
    raise InputError(
        f"Every value of {key} gives the same dev answers from the {first.model} model. {cause}"
    )


def _spelled(values: Mapping[str, object]) -> str:
    return printable(" ".join(assignment(*each) for each in values.items()))
