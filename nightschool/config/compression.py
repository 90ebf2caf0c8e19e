"""The stages that make a model briefer or smaller. A list in place of a value is tried on dev."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, overload

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    model_validator,
)

from nightschool.config.base import Switchable
from nightschool.config.general import ModelName
from nightschool.config.sampling import Share
from nightschool.config.training import Supervised

EARLIER = ("base", "sft", "prefer")
"""The stages whose models merge can take, beside the policy."""


@overload
def listed(choices: str | Sequence[str] | None) -> list[str]: ...
@overload
def listed(choices: float | Sequence[float]) -> list[float]: ...
def listed(choices: object) -> list[Any]:
    """A setting's values, each once, whether it has none, one or a list."""
    if isinstance(choices, list):
        return list(dict.fromkeys(choices))
    return [] if choices is None else [choices]


def _one_or_more(kind: Any) -> BeforeValidator:
    """Left to the union, one mistake would be reported once for each of its members."""
    several: Any = Annotated[list[kind], Field(min_length=1)]

    def validate(value: object) -> object:
        shape = several if isinstance(value, list) else kind
        return TypeAdapter(shape).validate_python(value, strict=True)

    return BeforeValidator(validate)


def _stage_or_model(name: str) -> str:
    if name not in EARLIER and "/" not in name:
        raise ValueError(
            f"{name} is none of {', '.join(EARLIER)}. Name another model as owner/name or ./folder"
        )
    return name


MergeMethod = Literal["linear", "slerp", "task_arithmetic", "ties", "dare_ties"]
Density = Annotated[float, Field(gt=0, le=1)]
Partner = Annotated[ModelName, AfterValidator(_stage_or_model)]
Partners = Annotated[Partner | list[Partner], _one_or_more(Partner)]
Scheme = Literal["W8A16", "W4A16", "W4A16_ASYM", "W8A8", "FP8"]
Rounding = Literal["gptq", "awq", "rtn"]
GgufType = Literal["F16", "Q8_0", "Q4_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M"]


class Choosing(Switchable):
    margin: Share = 0.01
    max_tokens: PositiveInt = 512


class MergeSettings(Choosing):
    method: Annotated[MergeMethod | list[MergeMethod], _one_or_more(MergeMethod)] = "linear"
    partner: Annotated[str | list[str | list[str]], _one_or_more(Partners)] = "sft"
    weights: Annotated[list[Share], Field(min_length=1)] = [0.5]
    density: Annotated[float | list[float], _one_or_more(Density)] = 0.8

    def groups(self) -> list[tuple[str, ...]]:
        """Each set of models to merge with the policy. A list within the list is one set."""
        entries = self.partner if isinstance(self.partner, list) else [self.partner]
        return list(dict.fromkeys(tuple(listed(entry)) for entry in entries))

    def outsiders(self) -> list[str]:
        return listed([name for group in self.groups() for name in group if name not in EARLIER])

    @model_validator(mode="after")
    def _slerp_takes_two(self) -> Self:
        if "slerp" in listed(self.method) and any(len(group) > 1 for group in self.groups()):
            raise ValueError("slerp takes one partner at a time. Use another method for a group")
        return self


class DistillSettings(Supervised):
    method: Literal["logits", "text", "on_policy"] = "logits"
    student: ModelName | None = None
    prune: Annotated[float, Field(gt=0, lt=1)] = 0.2
    temperature: PositiveFloat = 1.0
    label_weight: Share = 0.5
    beta: Share = 1.0
    retries: NonNegativeInt = 4
    max_tokens: PositiveInt = 512


class QuantizeSettings(Choosing):
    scheme: Annotated[Scheme | list[Scheme], _one_or_more(Scheme)] = "W8A16"
    method: Annotated[Rounding | list[Rounding], _one_or_more(Rounding)] = "gptq"
    samples: PositiveInt = 256
    max_length: PositiveInt = 2048
    gguf: Annotated[GgufType | list[GgufType], _one_or_more(GgufType)] | None = None
