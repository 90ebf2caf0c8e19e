"""The stages that make a model from others without training."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from nightschool.config.sampling import Share
from nightschool.config.section import Switchable


class MergeSettings(Switchable):
    method: Literal["linear", "slerp", "task_arithmetic", "ties", "dare_ties"] = "linear"
    partner: Literal["sft", "base"] = "sft"
    weights: Annotated[list[Share], Field(min_length=1)] = [0.5]
    density: Annotated[float, Field(gt=0, le=1)] = 0.8
    max_tokens: PositiveInt = 512


class QuantizeSettings(Switchable):
    scheme: Literal["W8A16", "W4A16", "W4A16_ASYM", "W8A8"] = "W8A16"
    method: Literal["gptq", "rtn"] = "gptq"
    samples: PositiveInt = 256
    max_length: PositiveInt = 2048
