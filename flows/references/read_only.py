"""A view of a workspace through which nothing is written but samples."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from nightschool.core.workspace import Workspace


@dataclass(frozen=True)
class _ReadOnlyWorkspace(Workspace):
    original: Workspace = field(kw_only=True)
    temporary: Path = field(kw_only=True)

    @property
    def state(self) -> Path:
        return self.temporary

    @property
    def models_lock(self) -> Path:
        return self.temporary / self.original.models_lock.name

    @property
    def samples(self) -> Path:
        return self.original.samples

    @property
    def sweeps(self) -> Path:
        return self.original.sweeps


@contextmanager
def read_only(workspace: Workspace) -> Iterator[Workspace]:
    """The workspace with a temporary models.lock, memo of hashes and scratch folder.

    That scratch folder is also out of the reach of a run, which empties the workspace's own.
    """
    with TemporaryDirectory(prefix="nightschool-") as folder:
        for file in (workspace.models_lock, workspace.state / "file_hashes.json"):
            with suppress(FileNotFoundError):
                shutil.copy(file, folder)
        yield _ReadOnlyWorkspace(workspace.root, original=workspace, temporary=Path(folder))
