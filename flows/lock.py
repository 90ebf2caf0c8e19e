"""One run at a time in a workspace."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from nightschool.errors import BusyError
from nightschool.workspace import Workspace

from .dvc_graph import paths_being_written


@contextmanager
def exclusive(workspace: Workspace, patience: float = 1.0) -> Iterator[None]:
    """The system frees the lock when its holder dies. `patience` outlasts a `status`."""
    workspace.state.mkdir(exist_ok=True)
    lock = FileLock(workspace.state / "run.lock")
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        raise BusyError(
            "Another run is using this workspace. `nightschool status` shows how far it is."
        ) from None
    try:
        if paths_being_written(workspace):
            raise BusyError("`dvc repro` is running in this workspace. Wait for it to end.")
        yield
    finally:
        lock.release()
