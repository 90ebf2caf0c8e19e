"""What a sweep gives back. Nothing in it comes from the test split."""

import shlex
from dataclasses import asdict, dataclass, field
from typing import Any

from nightschool.config.editing import assignment


@dataclass(frozen=True)
class SweepRun:
    """One combination of settings, and how it did."""

    name: str
    """Its experiment. `NAME:STAGE` is a model reference."""
    settings: dict[str, Any]
    """The value that it gave each swept key."""
    model: str
    """The stage whose model was ranked."""
    ran: list[str] = field(default_factory=list)
    """The stages that it had to run. The others came from the cache."""
    dev: dict[str, Any] | None = None
    """That model's figures on dev, with the keys of metrics.json. None if the run failed."""
    gain_ci95: list[float] | None = None
    """The paired interval of its gain on the best run. For a loss, a gain is a fall."""
    error: str | None = None

    @property
    def is_behind(self) -> bool:
        """Whether dev shows it to be worse than the best."""
        return self.gain_ci95 is not None and self.gain_ci95[1] < 0


@dataclass(frozen=True)
class Sweep:
    runs: list[SweepRun]
    """The best first, and those that failed last."""
    measure: str
    """The key of `dev` that ranks them: `accuracy`, `agreement` or `loss_per_byte`."""

    @property
    def best(self) -> str:
        return self.runs[0].name

    @property
    def settings(self) -> dict[str, Any]:
        """The best run's."""
        return self.runs[0].settings

    @property
    def too_close(self) -> list[str]:
        """The other runs that dev cannot tell from the best."""
        return [run.name for run in self.runs[1:] if run.dev and not run.is_behind]

    @property
    def adopt(self) -> str:
        """The command that writes the best run's settings to params.yaml."""
        assignments = (assignment(key, value) for key, value in self.settings.items())
        return shlex.join(["nightschool", "set", *assignments])

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"best": self.best, "too_close": self.too_close, "adopt": self.adopt}
