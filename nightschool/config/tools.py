"""The settings of the tools that a model may call while it answers."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from nightschool.config.base import PluginName, Section
from nightschool.config.graders import Sandbox


class Search(Section):
    corpus: str = Field(pattern=r"^[^\x00]+$")
    """The documents to search: a file, a folder or a glob, of plain text or of rows with a `text`
    column."""
    results: PositiveInt = 3
    """The most passages that one search returns."""


class ToolSettings(Section):
    python: Sandbox | None = None
    """Offers a Python interpreter in a sandbox, with these limits. `{}` takes the default limits,
    and `null` leaves the tool out."""
    search: Search | None = None
    """Offers BM25 search over your documents. `null` leaves the tool out."""
    own: list[PluginName] = []
    """Your own functions to offer as tools, each as `path/to/file.py:function`."""

    calls: PositiveInt = 4
    """The most tool calls in one response. A response that makes more is cut off."""
    output_bytes: Annotated[int, Field(ge=16)] = 2000
    """The most bytes of one call's output that the model is shown. A longer output loses its
    middle."""
    format: Literal["auto", "tags"] = "auto"
    """How the model writes a call. `auto` uses the chat template's own JSON format if it has one,
    and otherwise tags such as `<python>`. `tags` always uses tags."""

    @model_validator(mode="after")
    def _each_named_once(self) -> Self:
        names = [name for name in ("python", "search") if getattr(self, name)]
        names += [name.rpartition(":")[2] for name in self.own]
        if not names:
            raise ValueError("it names no tool. Add `python: {}`, search or own, or make it null")
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two tools are named {twice[0]}")
        return self
