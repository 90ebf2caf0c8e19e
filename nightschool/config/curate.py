"""How problems are deduplicated and split."""

from typing import Self

from pydantic import Field, model_validator

from nightschool.config.section import Section


class Splits(Section):
    """The shares of a source whose role is `split`. Train gets the rest."""

    dev: float = Field(default=0.05, ge=0, le=1)
    """The share on which stages make their choices."""

    gate: float = Field(default=0.05, ge=0, le=1)
    """The share that no stage sees, kept for deciding on a release."""

    test: float = Field(default=0.1, ge=0, le=1)
    """The share that is only reported."""

    @model_validator(mode="after")
    def _fit_in_the_whole(self) -> Self:
        total = round(self.dev + self.gate + self.test, 9)
        if total > 1:
            raise ValueError(f"dev, gate and test add up to {total:g}, and may add up to 1 at most")
        return self


class CurateSettings(Section):
    splits: Splits = Splits()
    """How a source whose role is `split` is divided."""

    near_duplicates: bool = True
    """Whether to drop reworded copies too. Exact copies are always dropped."""

    similarity: float = Field(default=0.6, ge=0.5, le=1)
    """How alike in wording two problems with the same numbers and answer must be to be copies."""
