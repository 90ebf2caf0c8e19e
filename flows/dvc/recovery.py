"""What DVC leaves behind when it is killed, or its disk fills: stale locks and half a dvc.lock."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from nightschool.config.yaml import read_yaml
from nightschool.core.errors import BusyError, InputError
from nightschool.core.records import damage_in, replace_text
from nightschool.core.workspace import Workspace

from ..guardian import is_alive

CLOCK_SLACK_SECONDS = 2


def recover(workspace: Workspace) -> None:
    """Clear DVC's stale locks and mend dvc.lock. Call this with the workspace's lock held."""
    written, read = _live_locks(workspace)
    if written:
        raise BusyError(
            f"`dvc repro` is running in this workspace, as process {min(written.values())}. "
            "Wait for it to end."
        )
    if not read:
        _rwlock(workspace).unlink(missing_ok=True)
    _put_back_lock_file(workspace)


def paths_being_written(workspace: Workspace) -> set[str]:
    """The outputs of the stages that any live DVC process is running."""
    return set(_live_locks(workspace)[0])


@contextmanager
def sparing_lock_file(workspace: Workspace) -> Iterator[None]:
    """Keep a copy of dvc.lock during this block, because DVC rewrites the file in place."""
    lock_file = workspace.root / "dvc.lock"
    replace_text(_spare(workspace), lock_file.read_text() if lock_file.exists() else "")
    try:
        yield
    except BaseException:
        _put_back_lock_file(workspace)
        raise
    _spare(workspace).unlink()


def check_lock_file(workspace: Workspace) -> None:
    """Refuse a damaged dvc.lock. It is the user's file in git, so they choose."""
    lock_file = workspace.root / "dvc.lock"
    if lock_file.exists() and _stages(lock_file) is None:
        raise InputError(
            f"dvc.lock {damage_in(lock_file.read_bytes())}. Put back a whole one, as "
            "`git checkout HEAD dvc.lock` does, or delete it. Either way, the next run restores "
            "each stage that DVC's cache holds, and runs only the others."
        ) from None


def mend_run_cache(repo: Any) -> None:
    """Remove empty folders from the run cache, which a kill can leave and DVC fails on."""
    for folder in Path(repo.stage_cache.cache_dir).glob("*/*"):
        with suppress(OSError):
            folder.rmdir()


def _put_back_lock_file(workspace: Workspace) -> None:
    lock_file, spare = workspace.root / "dvc.lock", _spare(workspace)
    if not spare.exists():
        return
    now, before = _stages(lock_file), _stages(spare)
    if now is not None and now >= (before or set()):
        spare.unlink()
    elif before:
        spare.replace(lock_file)
    else:
        lock_file.unlink(missing_ok=True)
        spare.unlink()


def _stages(lock_file: Path) -> set[str] | None:
    """The names of the stages in a lock file, or None if it is damaged."""
    from dvc.schema import COMPILED_LOCKFILE_SCHEMA
    from voluptuous import Invalid

    with suppress(InputError, Invalid, KeyError, OSError):
        stages = COMPILED_LOCKFILE_SCHEMA(read_yaml(lock_file))["stages"]
        lists = (stage.get(kind, ()) for stage in stages.values() for kind in ("deps", "outs"))
        if all(_has_whole_hash(entry) for entries in lists for entry in entries):
            return set(stages)
    return None


def _has_whole_hash(entry: dict[str, Any]) -> bool:
    """DVC's schema lets half a hash pass. It then crashes, or reruns a stage that is intact."""
    is_local_md5 = "md5" in entry and "://" not in entry["path"]
    if is_local_md5 and not re.fullmatch(r"[0-9a-f]{32}(\.dir)?", str(entry["md5"])):
        return False
    return bool(entry.get("hash", "md5") == "md5")


def _live_locks(workspace: Workspace) -> tuple[dict[str, int], bool]:
    """The paths that live DVC processes write, with their pids, and whether any is reading.

    DVC asks only whether a pid exists, which is also true of a zombie, or after a restart.
    """
    with suppress(AttributeError, KeyError, OSError, TypeError, ValueError):
        locks = json.loads(_rwlock(workspace).read_bytes())
        written = _rwlock(workspace).stat().st_mtime + CLOCK_SLACK_SECONDS

        def live(holder: dict[str, Any]) -> bool:
            with suppress(psutil.Error):
                process = psutil.Process(holder["pid"])
                return is_alive(process) and process.create_time() <= written
            return False

        writers = {path: by["pid"] for path, by in locks.get("write", {}).items() if live(by)}
        return writers, any(
            live(by) for readers in locks.get("read", {}).values() for by in readers
        )
    return {}, False


def _rwlock(workspace: Workspace) -> Path:
    return workspace.root / ".dvc" / "tmp" / "rwlock"


def _spare(workspace: Workspace) -> Path:
    return workspace.state / "dvc.lock"
