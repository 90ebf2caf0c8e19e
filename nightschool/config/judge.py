"""The settings of the `judge` grader. Each source has its own."""

from typing import Annotated, Literal, Self

from pydantic import PositiveInt, StringConstraints, TypeAdapter, field_validator, model_validator

from nightschool.config.base import Section
from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.config.general import ModelName
from nightschool.core.errors import InputError

Criterion = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Judging(Section):
    """All that shapes a verdict, beside the problem and the response."""

    model: ModelName | ServedModel | None = None
    against: Literal["reference", "rubric"] = "reference"
    """Whether a row's answer is a reference, or criteria that are each judged alone."""
    prompt: str | None = None
    """In place of ours, with `{question}`, `{response}` and `{expected}` in it."""
    max_tokens: PositiveInt = 512
    """For the judge's reply."""

    @field_validator("model", mode="before")
    @classmethod
    def _by_its_shape(cls, model: object) -> object:
        """Left to the union, one mistake would be reported once for each of its members."""
        if isinstance(model, dict | ServedModel):
            return ServedModel.model_validate(model)
        return TypeAdapter(ModelName | None).validate_python(model, strict=True)

    @field_validator("prompt")
    @classmethod
    def _shows_what_is_judged(cls, prompt: str | None) -> str | None:
        if prompt is not None and not ("{response}" in prompt and "{expected}" in prompt):
            raise ValueError("put {response} and {expected} where the judge should read them")
        return prompt


class JudgeSettings(Judging):
    criteria: list[Criterion] = []
    """For every row, beside its own."""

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
