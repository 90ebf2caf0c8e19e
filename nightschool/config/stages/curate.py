"""The settings of the curate stage."""

from typing import Self

from pydantic import Field, model_validator

from nightschool.config.base import Section


class Splits(Section):
    """The shares into which a source whose role is `split` is divided. Train gets the rest."""

    dev: float = Field(default=0.05, ge=0, le=1)
    """The share of the problems that go to dev, on which stages choose among their candidates."""

    gate: float = Field(default=0.05, ge=0, le=1)
    """The share of the problems that go to gate, which no stage reads and which decides on a
    release."""

    test: float = Field(default=0.1, ge=0, le=1)
    """The share of the problems that go to test, whose scores are reported and decide nothing."""

    @model_validator(mode="after")
    def _fit_in_the_whole(self) -> Self:
        total = round(self.dev + self.gate + self.test, 9)
        if total > 1:
            raise ValueError(f"dev, gate and test add up to {total:g}, and may add up to 1 at most")
        return self


class CurateSettings(Section):
    splits: Splits = Splits()
    """How a source whose role is `split` is divided. Train gets what the three shares leave."""

    near_duplicates: bool = True
    """Whether to drop reworded copies of a problem. Exact copies are always dropped."""

    similarity: float = Field(default=0.6, ge=0.5, le=1)
    """The least Jaccard similarity of wording at which two problems with the same numbers and
    answer count as copies."""

    split_by_image: bool = True
    """Whether problems with the same images go to the same split, and a copy of a held-out image is
    dropped from the others. Turn it off if most of your problems share one image."""

    audit: int = Field(default=100, ge=0)
    """On how many problems of each source, and of the test split, the graders are tried with
    answers that solve nothing. 0 turns the audit off. See docs/curation.md#the-audit."""
