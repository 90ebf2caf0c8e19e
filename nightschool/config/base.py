"""The base class of every settings section, and the type that names a user's function."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict


class Section(BaseModel):
    """A group of settings, in which an unknown key or a value of the wrong type is an error."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Switchable(Section):
    """The settings of a stage that can be turned off."""

    enabled: bool = True
    """Whether the stage does its work. If not, it passes on the model that it was given."""


_NAME = re.compile(r"(?:\w[\w -]*/)*\w[\w -]*\.py:[^\W\d]\w*")


def is_plugin(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def _checked(name: str) -> str:
    if not is_plugin(name := name.removeprefix("./")):
        raise ValueError(
            f"{name} names no function. Give a file's path from the workspace, with no other dot "
            "in it, and a function in that file, as in plugins/mine.py:function"
        )
    return name


PluginName = Annotated[str, AfterValidator(_checked)]
"""The name of a user's function, as `path/in/workspace.py:function`."""
