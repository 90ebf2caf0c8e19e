"""What the search stage chose on dev, by which `ask` and `serve` search and abstain."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ValidationError

from nightschool.config.stages.scorer import SearchSettings
from nightschool.core.errors import InputError
from nightschool.core.records import read_record, write_record
from nightschool.core.stats import Platt
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.search.strategies import Strategy
from nightschool.types.problem import Problem

PLAN = "plan.json"
RELEASED_SCORER = "scorer"
"""The folder of a release that holds its scorer and its plan."""

NEVER = 2.0
"""A threshold that no confidence reaches."""


class SearchPlan(BaseModel, frozen=True):
    model: str
    """The hash of the model on whose answers it was chosen."""
    scorer: str
    """The hash of the scorer."""
    strategy: Strategy
    settings: SearchSettings
    seed: int
    calibration: Platt
    threshold: float | None
    """The confidence below which the model abstains."""
    grader: str
    """With `extra`, what a vote reads the answers to a bare question by."""
    extra: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        cure = "Put back a copy, or run `nightschool run search`."
        try:
            return cls.model_validate(read_record(path, cure).get("plan"))
        except ValidationError:
            raise InputError(f"{path} is damaged. {cure}") from None

    def write(self, path: Path) -> None:
        write_record(path, {"plan": self.model_dump(mode="json")})

    def posed(self, problem: Problem) -> Problem:
        return replace(problem, grader=self.grader, extra=self.extra)

    def judge(self, score: float) -> dict[str, Any]:
        """The `confidence` in an answer that a search gave this score, and `abstained`."""
        confidence = self.calibration(score)
        abstained = self.threshold is not None and confidence < self.threshold
        return {"confidence": round(confidence, 4), "abstained": abstained}


class PlannedSearch(NamedTuple):
    plan: SearchPlan
    scorer: Checkpoint
