"""The base of every settings model."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Strict: an unknown key, or a value of the wrong type, is an error."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Switchable(Section):
    enabled: bool = True
    """When false, the stage does no work and passes its input on."""
