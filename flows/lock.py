"""One run at a time in a workspace. The system frees a lock when its holder dies."""

import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import psutil

from nightschool.core.errors import BusyError
from nightschool.core.workspace import Workspace

from .dvc import recovery
from .guardian import GRACE_SECONDS, guard, is_alive

PATIENCE_SECONDS = 1
"""How long to wait for the lock. It is longer than a `status` holds it."""


@contextmanager
def exclusive(workspace: Workspace, command: str) -> Iterator[None]:
    """Hold the workspace, and see that no process that we start outlives us."""
    cure = "Wait for it to end. `nightschool status` shows how far it is."
    with holding(workspace.state / "run.lock", command, "Another run is using", cure):
        recovery.recover(workspace)
        yield


@contextmanager
def if_idle(workspace: Workspace) -> Iterator[None]:
    """Hold the workspace for a moment, or raise BusyError at once."""
    with _opened(workspace.state / "run.lock") as lock:
        if not _take(lock):
            raise BusyError
        recovery.recover(workspace)
        yield


@contextmanager
def holding(path: Path, command: str, fault: str, cure: str) -> Iterator[None]:
    with _opened(path) as lock:
        started = time.monotonic()
        while not _take(lock):
            holder = _holder(path)
            # With its holder dead, the lock is with a guardian that is ending the children.
            if time.monotonic() - started > (PATIENCE_SECONDS if holder else 3 * GRACE_SECONDS):
                raise BusyError(f"{fault} this workspace{holder}. {cure}")
            time.sleep(0.05)
        ours = {"pid": os.getpid(), "host": socket.gethostname(), "command": command}
        with suppress(OSError):  # `gc` must be able to start on a full disk.
            path.write_text(json.dumps(ours | {"since": time.time()}))
        guard(lock)
        yield


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        try:
            yield file.fileno()
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def _take(lock: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _holder(path: Path) -> str:
    with suppress(OSError, KeyError, TypeError, ValueError, psutil.Error):
        held = json.loads(path.read_bytes())
        if held["host"] != socket.gethostname() or is_alive(psutil.Process(held["pid"])):
            return (
                f": `nightschool {held['command']}`, process {held['pid']} on {held['host']}, "
                f"since {datetime.fromtimestamp(held['since']):%Y-%m-%d %H:%M}"
            )
    return ""
