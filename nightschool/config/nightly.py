"""The settings of the nightly schedule, the gate and releases. No stage depends on them."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    StringConstraints,
    field_validator,
)

from nightschool.config.base import Section
from nightschool.config.stages.sampling import Share


class GateSettings(Section):
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.025
    """The significance level of each of the gate's one-sided tests."""
    margin: Share = 0.02
    """The most accuracy that a smaller or briefer candidate may lose and still be promoted. 0.02 is
    two percentage points, or for demonstrations 2% of the loss."""
    saving: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The least share by which a candidate must cut the champion's size or tokens to be promoted
    without being more accurate. With 1, only a gain in accuracy promotes."""
    min_format_rate: Share = 0.8
    """The least share of a candidate's answers that must be in the form that their grader asks for,
    such as `\\boxed{}`."""
    max_truncated_rate: Share = 0.2
    """The greatest share of a candidate's answers that may be cut off."""


class ReleaseSettings(Section):
    store: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = "releases"
    """Where releases are kept: a folder, or `s3://bucket/prefix`."""
    single_writer: bool = False
    """Set this if only one machine at a time publishes or rolls back. An S3 store may then ignore
    the conditions on a write, as Google Cloud Storage does."""
    model: Literal["sft", "prefer", "rl", "merge", "distill", "quantize"] = "quantize"
    """The stage whose model is the candidate for release. If that stage is disabled, the last
    enabled one before it is used."""
    keep: PositiveInt = 5
    """How many of the latest releases `nightschool gc` keeps. It also keeps the champion and the
    most accurate release."""
    keep_weights: bool = False
    """Whether a release also keeps what a warm start needs: its unquantized weights, and the
    problems that it was trained on. `model.start: champion` keeps them whatever this says."""
    scorer: bool = True
    """Whether a release also holds the run's scorer, if there is one, for `--search`."""
    gate: GateSettings = GateSettings()
    """The thresholds that a candidate must meet to replace the champion. See docs/gate.md."""


class NightlySettings(Section):
    cron: str = "0 2 * * *"
    """When each night starts, as a cron expression of five fields."""
    timezone: str = "UTC"
    """The time zone of `cron`, by a name such as `Europe/Paris`."""
    max_hours: Annotated[float, Field(gt=0, le=10_000)] = 20.0
    """The hours after which a night is stopped. The next night resumes from its checkpoint."""
    retries: Annotated[int, Field(ge=0, le=20)] = 4
    """How many more times a night tries a task after a temporary fault, such as a network or a
    store that is down."""
    retry_seconds: NonNegativeFloat = 60.0
    """The pause before a night's first retry of a task, in seconds. It doubles with each further
    retry."""
    port: Annotated[NonNegativeInt, Field(lt=2**16)] = 4200
    """The port of the Prefect server that `nightschool nightly` starts. 0 takes any free port."""

    @field_validator("cron")
    @classmethod
    def _five_fields(cls, cron: str) -> str:
        # Prefect checks the fields, in flows/prefect/cron.py. Reading settings must not import it.
        if len(cron.split()) != 5:
            raise ValueError("give minute, hour, day, month and weekday, as in '0 2 * * *'")
        return " ".join(cron.split())

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, OSError, ValueError):
            raise ValueError("name a time zone such as UTC or Europe/Paris") from None
        return name
