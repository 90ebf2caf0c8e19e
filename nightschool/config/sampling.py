"""The stages that sample a model without training it: difficulty, synthesize and evaluate."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    field_validator,
    model_validator,
)

from nightschool.config.base import Section, Switchable
from nightschool.config.endpoint import ServedModel
from nightschool.config.general import Lora, ModelName, Route

Share = Annotated[float, Field(ge=0, le=1)]


class Decoding(Section):
    temperature: NonNegativeFloat = 0.7
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    max_tokens: PositiveInt = 512


class DifficultySettings(Decoding, Switchable):
    samples: PositiveInt = 8
    easy_from: Share = 1.0
    hard_up_to: Share = 0.0

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.hard_up_to >= self.easy_from:
            raise ValueError("hard_up_to must be less than easy_from")
        return self


class Example(Section):
    question: str
    response: str


class SelfTraining(Section):
    rounds: PositiveInt = 1
    learning_rate: PositiveFloat = 2e-5
    epochs: PositiveFloat = 2.0
    batch_size: PositiveInt = 16
    max_length: PositiveInt = 2048
    lora: Lora | None = None


class SynthesizeSettings(Decoding, Switchable):
    teacher: ModelName | ServedModel | None = None
    routes: Annotated[list[Route], Field(min_length=1)] = ["learnable", "hard"]
    samples: PositiveInt = 4
    hard_samples: PositiveInt = 8
    min_tokens: NonNegativeInt = 16
    solutions: Literal["first", "compete", "last"] = "first"
    few_shot: list[Example] = []
    self_training: SelfTraining | None = None

    @field_validator("teacher", mode="before")
    @classmethod
    def _by_its_shape(cls, teacher: object) -> object:
        """Left to the union, one mistake would be reported once for each of its members."""
        if not isinstance(teacher, dict | ServedModel):
            return TypeAdapter(ModelName | None).validate_python(teacher, strict=True)
        return ServedModel.model_validate(teacher)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_tokens > self.max_tokens:
            raise ValueError("min_tokens must not exceed max_tokens")
        if self.self_training and self.teacher:
            raise ValueError("in self_training the policy teaches itself. Set teacher to null")
        return self


class ScalingSettings(Section):
    """Spending more tokens on each problem. Off unless `samples` or `rounds` is above 1."""

    samples: PositiveInt = 1
    temperature: PositiveFloat = 0.7
    rounds: PositiveInt = 1
    problems: PositiveInt | None = None


class EvaluateSettings(Decoding):
    temperature: NonNegativeFloat = 0.0
    speed_trials: NonNegativeInt = 3
    scaling: ScalingSettings = ScalingSettings()
