"""The tools that a model is offered."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from nightschool.config.base import PluginName, Section
from nightschool.config.graders import Sandbox


class Search(Section):
    corpus: str = Field(pattern=r"^[^\x00]+$")
    """A file or a folder, of plain text or of rows with a `text` column."""
    results: PositiveInt = 3


class ToolSettings(Section):
    python: Sandbox | None = None
    search: Search | None = None
    own: list[PluginName] = []

    calls: PositiveInt = 4
    """The most in one response, which therefore has at most one more turn than this."""
    output_bytes: Annotated[int, Field(ge=16)] = 2000
    """The most that a model is shown of one call's output."""
    format: Literal["auto", "tags"] = "auto"

    @model_validator(mode="after")
    def _each_named_once(self) -> Self:
        names = [name for name in ("python", "search") if getattr(self, name)]
        names += [name.rpartition(":")[2] for name in self.own]
        if not names:
            raise ValueError("it names no tool. Add `python: {}`, search or own, or make it null")
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two tools are named {twice[0]}")
        return self
