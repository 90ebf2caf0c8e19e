"""What the stages that train share, and the two that learn from fixed responses."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from nightschool.config.base import Switchable
from nightschool.config.data import Source, Text
from nightschool.config.general import Lora, Route
from nightschool.config.sampling import Decoding


class Training(Switchable):
    learning_rate: PositiveFloat = 2e-5
    lora: Lora | None = None


class Supervised(Training):
    epochs: PositiveFloat = 2.0
    batch_size: PositiveInt = 16
    max_length: PositiveInt = 2048


class SftSettings(Supervised):
    pass


class PreferSettings(Supervised, Decoding):
    enabled: bool = False
    pairs: Text | None = None
    routes: Annotated[list[Route], Field(min_length=1)] = ["easy", "learnable", "hard"]
    samples: Annotated[int, Field(ge=2)] = 8
    temperature: PositiveFloat = 1.0
    longer: Annotated[float, Field(gt=1)] | None = 1.5
    learning_rate: PositiveFloat = 1e-6
    epochs: PositiveFloat = 1.0
    beta: PositiveFloat = 0.1
    label_weight: NonNegativeFloat = 0.0
    pre_dpo: bool = False

    @field_validator("pairs")
    @classmethod
    def _can_be_a_source(cls, path: str | None) -> str | None:
        return path and Source(path=path).path
