"""The settings of a teacher that labels an unlabelled source."""

from typing import Annotated

from pydantic import Field, PositiveInt, TypeAdapter, field_validator

from nightschool.config.endpoint import ServedModel
from nightschool.config.general import ModelName
from nightschool.config.stages.sampling import Decoding, Example


class Labelling(Decoding):
    model: ModelName | ServedModel
    """The teacher: a hub name, a folder, or a section that names a model at `runtime.endpoint`."""
    samples: PositiveInt = 5
    """How many times the teacher answers each input."""
    agreement: Annotated[float, Field(gt=0, le=1)] = 0.6
    """The least share of the samples that must give one answer for it to become the label. An
    input with less, or with a tie, is dropped."""
    system: str | None = None
    """The teacher's system message, which may explain the task at length since no student sees it.
    With `null`, `prompt.system`."""
    few_shot: list[Example] = []
    """Examples to show the teacher before each input."""

    @field_validator("model", mode="before")
    @classmethod
    def _by_its_shape(cls, model: object) -> object:
        """Pick the union's member by the value's shape, so that a mistake is reported once."""
        if isinstance(model, dict | ServedModel):
            return ServedModel.model_validate(model)
        return TypeAdapter(ModelName).validate_python(model, strict=True)
