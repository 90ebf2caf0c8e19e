"""start.lock, which says what training goes on from, and the `start` that it gives to each pin."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.records import read_record, write_record
from nightschool.core.stages import TRAINING
from nightschool.core.workspace import Workspace
from nightschool.models.base_model import base_checkpoint
from nightschool.models.checkpoint import named_checkpoint
from nightschool.models.warm_start import Start

_CURE = "Delete it, and `nightschool run` chooses again what training starts from."


def foundation(workspace: Workspace, settings: Settings) -> dict[str, str]:
    """Hashes of the settings that a model must share with the one that it goes on from."""
    distill = settings.distill
    student = distill.student and named_checkpoint(workspace, distill.student).content
    student_of: object = student or distill.prune
    cuts = [distill.prune_width, distill.vocabulary, distill.rounding, settings.budget.size]
    if any(cuts):
        student_of = [student_of, *cuts, settings.budget.format]
    hashed = {
        "model.name": base_checkpoint(workspace, settings).content,
        "prompt": settings.prompt.model_dump(mode="json", exclude_defaults=True),
        "distill's student": distill.enabled and student_of,
    }
    return {name: digest(value)[:16] for name, value in hashed.items()}


@dataclass(frozen=True)
class StartLock:
    """A run writes it from the store of releases, so that `status` and DVC need no store."""

    champion: Start | None = None
    """The release whose training problems are kept out of dev, gate and test."""
    start: Start | None = None
    """The release that training goes on from, or None for the base model."""
    problems: str = ""
    """A hash of the training problems for which `start` was chosen."""
    night: int | None = None
    """How many nights have had new problems since training last started from the base model."""
    foundation: dict[str, str] = field(default_factory=dict)
    """The `foundation` of `start`."""

    @classmethod
    def read(cls, workspace: Workspace) -> Self:
        if not workspace.start_lock.exists():
            return cls()
        record = read_record(workspace.start_lock, _CURE)
        try:
            champion, start = (record[k] and Start.of(record[k]) for k in ("champion", "start"))
            night = None if record["night"] is None else int(record["night"])
            return cls(champion, start, str(record["problems"]), night, dict(record["foundation"]))
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{workspace.start_lock} is damaged. {_CURE}") from None

    @classmethod
    def in_force(cls, workspace: Workspace, settings: Settings) -> Self:
        """As much of the lock as applies under these settings. None of it does in a rehearsal."""
        if settings.model.start == "base" or workspace.is_rehearsal:
            return cls()
        lock = cls.read(workspace)
        if lock.start and lock.foundation != foundation(workspace, settings):
            return replace(lock, start=None)  # The settings have changed since a run wrote it.
        return lock

    def write(self, workspace: Workspace) -> None:
        write_record(workspace.start_lock, asdict(self))

    def pinned(self, stage: str, settings: Settings) -> dict[str, Any]:
        """The fields that the lock adds to a stage's pin."""
        if stage == "curate" and self.champion:
            return {"start": {"release": self.champion.release, "trained": self.champion.trained}}
        # Even when it is disabled, sft passes on the model that training starts from.
        goes_on = stage in (*TRAINING, "select", "merge") and settings.enabled(stage)
        starts = stage == "sft" or goes_on
        if starts and self.start:
            how = settings.model.model_dump(include={"replay", "warm_rate"})
            return {"start": asdict(self.start) | how}
        return {}
