"""How long each stage took. A time within its outputs would make later stages stale for nothing.

A time is filed under the manifest that the stage wrote, so outputs restored from DVC's cache are
shown with their own time, and those from another machine with none.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.records import read_manifest, read_record, write_record
from nightschool.core.workspace import Workspace

REMEMBERED = 50


def record_timing(workspace: Workspace, stage: str, **timing: float) -> None:
    key = _key(workspace, stage)
    others = [entry for entry in _timings(workspace, stage).items() if entry[0] != key]
    latest = dict([*others, (key, timing)][-REMEMBERED:])
    write_record(workspace.timings(stage), {"timings": latest})


def timing_of(workspace: Workspace, stage: str) -> Mapping[str, Any] | None:
    """The `seconds`, and the samples `generated` and `reused`, behind the present outputs."""
    return _timings(workspace, stage).get(_key(workspace, stage))


def last_full_seconds(workspace: Workspace, stage: str) -> float | None:
    """How long the stage took when it last did its work, and took no sample from the cache."""
    latest_first = reversed(_timings(workspace, stage).values())
    full = (t["seconds"] for t in latest_first if not (t.get("reused") or t.get("disabled")))
    return next(full, None)


def _key(workspace: Workspace, stage: str) -> str:
    return digest(read_manifest(workspace.artifacts(stage)) | {"kept": None})[:16]


def _timings(workspace: Workspace, stage: str) -> dict[str, Mapping[str, Any]]:
    with suppress(FileNotFoundError, InputError, KeyError):
        return dict(read_record(workspace.timings(stage))["timings"])
    return {}
