"""The release that a warm start goes on from, as the stages see it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nightschool.core.errors import InputError
from nightschool.core.hashing import FileHashes
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import Checkpoint, folder_checkpoint, stage_checkpoint

POLICY, STUDENT, TRAINED = "policy", "student", "trained.parquet"
"""The names of what a release keeps for a warm start, in the store and in the workspace."""


@dataclass(frozen=True)
class Start:
    """A pin's `start`. It names a release's files by their hashes."""

    release: str
    trained: str
    """The hash of the table of problems that the release and its ancestors were trained on."""
    policy: str | None = None
    """The hash of its model before distillation. None if that is the base model."""
    student: str | None = None
    """The hash of its distilled model, if it has one."""
    ancestors: tuple[str, ...] = ()
    """The releases that it went on from, oldest first."""
    replay: float = 1.0
    """The share of the old problems that are trained on again."""
    warm_rate: float = 1.0
    """The share of their learning rates at which sft and distill go on."""

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        if not re.fullmatch(r"[\w-]+", fields["release"]):  # It names a folder.
            raise ValueError(f"{fields['release']!r} is no release's id.")
        return cls(**{**fields, "ancestors": tuple(fields.get("ancestors", ()))})

    def trained_table(self, workspace: Workspace) -> Path:
        path = workspace.starts / self.release / TRAINED
        if not path.is_file() or FileHashes(workspace.state)(path) != self.trained:
            raise self._lost()
        return path

    def checkpoint(self, workspace: Workspace, role: str) -> Checkpoint:
        """The release's `POLICY` or `STUDENT`."""
        folder = workspace.starts / self.release / role
        found = folder_checkpoint(workspace, folder) if folder.is_dir() else None
        if not found or found.content != getattr(self, role):
            raise self._lost()
        return found

    def _lost(self) -> InputError:
        return InputError(
            f"Training goes on from the release {self.release}, and its copy in this workspace is "
            "missing or damaged. `nightschool run` fetches it again."
        )


def starting_checkpoint(workspace: Workspace, start: Start | None) -> Checkpoint:
    """The model that the first training stage is given: a release's policy, or the base model."""
    if start and start.policy:
        return start.checkpoint(workspace, POLICY)
    return stage_checkpoint(workspace, "base")
