"""When a night runs, and what it takes to release its model. Nothing here is pinned."""

from datetime import UTC, datetime
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    StringConstraints,
    field_validator,
)

from nightschool.config.base import Section
from nightschool.config.sampling import Share


class GateSettings(Section):
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.025
    margin: Share = 0.02
    saving: Annotated[float, Field(gt=0, le=1)] = 0.1
    min_format_rate: Share = 0.8
    max_truncated_rate: Share = 0.2


class ReleaseSettings(Section):
    store: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = "releases"
    model: Literal["sft", "prefer", "rl", "merge", "distill", "quantize"] = "quantize"
    keep: PositiveInt = 5
    gate: GateSettings = GateSettings()


class NightlySettings(Section):
    cron: str = "0 2 * * *"
    timezone: str = "UTC"
    max_hours: Annotated[float, Field(gt=0, le=10_000)] = 20.0
    retries: Annotated[int, Field(ge=0, le=20)] = 4
    retry_seconds: NonNegativeFloat = 60.0
    port: Annotated[NonNegativeInt, Field(lt=2**16)] = 4200

    @field_validator("cron")
    @classmethod
    def _five_fields(cls, cron: str) -> str:
        if len(cron.split()) != 5:
            raise ValueError("give minute, hour, day, month and weekday, as in '0 2 * * *'")
        try:
            CronSim(cron, datetime.now(UTC))
        except CronSimError as error:
            raise ValueError(f"{cron!r} is no schedule ({str(error).lower()})") from None
        return " ".join(cron.split())

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, OSError, ValueError):
            raise ValueError("name a time zone such as UTC or Europe/Paris") from None
        return name
