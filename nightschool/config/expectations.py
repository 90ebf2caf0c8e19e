"""The user's own expectations, from the workspace's expectations.yaml."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue, ValidationError, field_validator

from nightschool.config.base import Section
from nightschool.config.yaml import read_yaml
from nightschool.core.errors import InputError

FILE = "expectations.yaml"

_SHAPE = (
    "It holds the lists `problems`, `difficulty` and `traces`. "
    "Each entry has a `type` and `kwargs`, and may have a `description` and a `severity`."
)


class Expectation(Section):
    """One rule, in the form that Great Expectations stores."""

    type: str = Field(min_length=1)
    """The rule's name in Great Expectations, such as `expect_column_values_to_be_unique`."""

    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """The rule's arguments, such as `column` and `mostly`."""

    description: str | None = None
    """What to call the rule in messages and in the Data Docs."""

    severity: Literal["critical", "warning"] = "critical"
    """Whether a failure stops the run (`critical`) or is only shown (`warning`)."""

    @field_validator("kwargs")
    @classmethod
    def _are_arguments(cls, kwargs: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in ("description", "severity"):
            if name in kwargs:
                raise ValueError(f"`{name}` goes beside `kwargs`, and not inside it")
        json.dumps(kwargs, allow_nan=False)  # A pin is strict JSON.
        return kwargs


class Expectations(Section):
    problems: list[Expectation] = Field(default_factory=list)
    """The rules that curate checks on the problems that it keeps."""

    difficulty: list[Expectation] = Field(default_factory=list)
    """The rules that the difficulty stage checks on its table of pass rates."""

    traces: list[Expectation] = Field(default_factory=list)
    """The rules that synthesize checks on its chains of thought."""


def read_expectations(root: Path) -> Expectations:
    """The expectations of the workspace at `root`: none if it has no such file."""
    path = root / FILE
    written = read_yaml(path) if path.exists() else None
    if isinstance(written, dict):
        # A list whose entries are all commented out reads as null.
        written = {suite: [] if rules is None else rules for suite, rules in written.items()}
    try:
        return Expectations.model_validate({} if written is None else written)
    except ValidationError as error:
        faults = "; ".join(f"{_place(fault['loc'])}: {fault['msg']}" for fault in error.errors())
        raise InputError(f"{FILE} is wrong at {faults}. {_SHAPE}") from None


def _place(location: tuple[int | str, ...]) -> str:
    steps = (f"entry {step + 1}" if isinstance(step, int) else step for step in location)
    return ", ".join(steps) or "its top level"
