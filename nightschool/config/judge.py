"""The settings of the `judge` grader. Each source has its own."""

from typing import Annotated, Literal, Self

from pydantic import PositiveInt, StringConstraints, TypeAdapter, field_validator, model_validator

from nightschool.config.base import Section
from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.config.general import ModelName
from nightschool.core.errors import InputError

Criterion = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def model_by_its_shape(model: object) -> object:
    """Pick the union's member by the value's shape, so that a mistake is reported once."""
    if isinstance(model, dict | ServedModel):
        return ServedModel.model_validate(model)
    return TypeAdapter(ModelName | None).validate_python(model, strict=True)


class Judging(Section):
    """The settings that a judge's verdict depends on."""

    model: ModelName | ServedModel | None = None
    """The model that judges: a hub name or a folder, which `runtime.engine` runs, or a section that
    names a model at `runtime.endpoint`. The `judge` grader needs it."""
    against: Literal["reference", "rubric"] = "reference"
    """What a row's answer holds: a `reference` that the response must agree with, or a `rubric` of
    criteria that are judged one at a time."""
    prompt: str | None = None
    """A prompt for the judge in place of the built-in one. It must hold `{response}` and
    `{expected}` (the reference, or one criterion), may hold `{question}`, and must ask for `PASS`
    or `FAIL`."""
    max_tokens: PositiveInt = 512
    """The most tokens in the judge's reply. A reasoning model needs more than the default."""

    _model_by_its_shape = field_validator("model", mode="before")(model_by_its_shape)

    @field_validator("prompt")
    @classmethod
    def _shows_what_is_judged(cls, prompt: str | None) -> str | None:
        if prompt is not None and not ("{response}" in prompt and "{expected}" in prompt):
            raise ValueError("put {response} and {expected} where the judge should read them")
        return prompt


class JudgeSettings(Judging):
    criteria: list[Criterion] = []
    """Criteria added to every row's rubric, so that a row needs only a question. They need
    `against: rubric`."""

    @model_validator(mode="after")
    def _has_a_rubric(self) -> Self:
        if self.criteria and self.against != "rubric":
            raise ValueError("criteria have no effect without `against: rubric`")
        return self


def require_url(role: str, served: ServedModel, endpoint: EndpointSettings) -> None:
    if not endpoint.url:
        raise InputError(
            f"The {role} {served.model} is behind an endpoint, and runtime.endpoint.url does "
            "not say where. Set it to the API's base, such as http://localhost:8000/v1."
        )
