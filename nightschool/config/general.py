"""The settings that several stages share."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    PositiveInt,
    StringConstraints,
)

from nightschool.config.base import Section
from nightschool.config.tools import ToolSettings

ModelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
"""A model on the Hugging Face hub, as `owner/name` or `owner/name@revision`, or a folder."""

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Route = Literal["easy", "learnable", "hard"]


class ModelSettings(Section):
    name: ModelName = "HuggingFaceTB/SmolLM2-135M-Instruct"


class PromptSettings(Section):
    system: str = "Solve step by step. Put the answer in \\boxed{}."
    tools: ToolSettings | None = None


class Lora(Section):
    rank: PositiveInt = 16
    alpha: PositiveInt = 32
