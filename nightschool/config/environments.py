"""The environments' names, and the settings of a source's episodes."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue, PositiveFloat, PositiveInt, field_validator

from nightschool.config.base import Section, is_plugin
from nightschool.config.endpoint import ServedModel
from nightschool.config.general import ModelName
from nightschool.config.graders import Sandbox
from nightschool.config.judge import model_by_its_shape

ANSWERED = ("python", "sql", "user")
"""The built-in environments whose episodes end in an answer, which the source's grader scores."""

BUILT_IN = (*ANSWERED, "gymnasium")


def _known(name: str) -> str:
    name = name.removeprefix("./")
    if name not in BUILT_IN and not is_plugin(name):
        raise ValueError(
            f"there is no environment named {name!r}. Use one of: {', '.join(BUILT_IN)}, or a "
            "class of yours, as in plugins/mine.py:Game"
        )
    return name


EnvironmentName = Annotated[str, AfterValidator(_known)]


class SimulatedUser(Section):
    model: ModelName | ServedModel
    """The frozen model that plays the user: a hub name or a folder, or a section that names a model
    at `runtime.endpoint`."""
    temperature: Annotated[float, Field(ge=0)] = 0.7
    """The temperature of its messages. Their random numbers come from the task."""
    max_tokens: PositiveInt = 256
    """The most tokens in one of its messages."""

    _model_by_its_shape = field_validator("model", mode="before")(model_by_its_shape)


class EpisodeSettings(Section):
    turns: PositiveInt = 10
    """The most replies that the environment responds to in an episode. A stage's `max_tokens`
    limits the model's tokens in all of them together."""
    seconds: PositiveFloat = 60.0
    """The most seconds that the environment may take over one episode. Past that, it has failed."""
    observation_characters: Annotated[int, Field(ge=16)] = 2000
    """The most characters of one observation that the model is shown. A longer one loses its
    middle."""
    at_once: PositiveInt = 128
    """The most episodes that are open at one time in one process. Left out, it is 16 for the
    `python` environment, since each of its episodes may take all the memory that it is allowed."""
    context_characters: PositiveInt | None = None
    """The characters that the turns after the opening may hold, before the context is shortened.
    With `null` it never is. See docs/environments.md#long-episodes."""
    overflow: Literal["last_turns", "summary"] = "last_turns"
    """What a shortened context keeps beside the opening: the last turns, or a summary that the
    model writes (SUPO)."""
    options: dict[str, JsonValue] = {}
    """Keyword arguments for your class, or for the `gymnasium` environment."""
    python: Sandbox = Sandbox()
    """The limits on each cell of the `python` environment."""
    user: SimulatedUser | None = None
    """The model that the `user` environment needs."""
