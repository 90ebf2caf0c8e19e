"""What DVC will do with each stage, worked out without taking its lock or changing an output.

`dvc status` cannot say this. It fails during a run, and it does not look into the run cache, where
restoring one stage decides whether the next can be restored too. This module uses DVC's
private names, and tests/flows/test_caching.py holds each plan against what DVC then does.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from dvc.dependency import ParamsDependency
from dvc.stage.cache import _get_cache_hash
from dvc.stage.serialize import to_single_stage_lockfile
from dvc_data.hashfile.tree import Tree

from nightschool.core.records import record_text
from nightschool.core.workspace import Workspace

from .added_dependencies import MD5_OF_EMPTY
from .integrity import in_cache, needs_storing
from .recovery import check_lock_file, paths_being_written
from .repo import ordered_stages, repository

Action = Literal["nothing", "store", "restore", "run", "wait", "running"]


@dataclass(frozen=True)
class StagePlan:
    stage: str
    action: Action
    changed: list[str] = field(default_factory=list)
    """What differs from the last run: paths, `command`, or `never run`."""
    waiting_on: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """The outputs that are missing or altered, where the inputs are as they were."""

    @property
    def is_cached(self) -> bool:
        return self.action in ("nothing", "store", "restore")


def plan_stages(
    workspace: Workspace,
    pins: Mapping[Path, str] | None = None,
    only: str | None = None,
    *,
    reread: bool = False,
) -> dict[str, StagePlan]:
    """Plan each stage, as if `pins` were those on disk.

    With `only`, plan that one stage, and take all earlier ones as done. With `reread`, hash the
    cached objects even if they seem unchanged.
    """
    with repository(workspace, reread=reread) as repo:
        future = _Future(repo, pins or {}, paths_being_written(workspace))
        future.foreseen[workspace.scorer_ready] = MD5_OF_EMPTY
        if _is_select_disabled(workspace, pins or {}):
            future.foreseen[workspace.select_hash] = MD5_OF_EMPTY
        plans = {
            stage.addressing: future.of(stage)
            for stage in ordered_stages(repo)
            if only in (None, stage.addressing)
        }
    if not only and any(plan.action == "run" for plan in plans.values()):
        check_lock_file(workspace)  # Only now, since it parses the file again.
    return plans


def _is_select_disabled(workspace: Workspace, pins: Mapping[Path, str]) -> bool:
    pin = workspace.pin("select")
    with suppress(OSError, UnicodeDecodeError):
        return (pins.get(pin) or pin.read_text()) == record_text({"enabled": False})
    return False


class _Future:
    """The workspace as it will be when the stages seen so far have had their turn."""

    def __init__(self, repo: Any, pins: Mapping[Path, str], being_written: set[str]) -> None:
        self.repo = repo
        self.being_written = being_written
        self.unknown: dict[Path, str] = {}
        """Outputs that have yet to be made, with their stages."""
        self.foreseen: dict[Path, str] = {}
        """The hashes that some files will have if their stage runs. No stage waits for those."""
        self.restored: dict[Path, Any] = {}
        self.pins = {path: hashlib.md5(text.encode()).hexdigest() for path, text in pins.items()}

    def of(self, stage: Any) -> StagePlan:
        name = stage.addressing
        waiting_on = list(dict.fromkeys(filter(None, map(self._awaited, stage.deps))))
        if name == "pin":
            if waiting_on:
                self.unknown |= {Path(out.fs_path): waiting_on[0] for out in stage.outs}
            return StagePlan(name, "nothing")
        changed: list[str] = []
        lost: list[str] = []
        action: Action
        if any(out.fs_path in self.being_written for out in stage.outs):
            action = "running"
        elif stage.frozen:
            action, waiting_on = "nothing", []
        else:
            hashes = {dep: self._hash(dep) for dep in stage.deps if not self._awaited(dep)}
            changed = self._changed_inputs(stage, hashes)
            if waiting_on:
                action = "run" if changed and changed != ["never run"] else "wait"
            elif changed or (lost := [str(out) for out in stage.outs if out.workspace_status()]):
                restorable = self._restore(stage, hashes, same_inputs=not changed)
                action = "restore" if restorable else "run"
            else:
                action = "store" if needs_storing(stage) else "nothing"
        plan = StagePlan(name, action, changed, waiting_on, lost)
        if not plan.is_cached:
            self.unknown |= {Path(out.fs_path): name for out in stage.outs}
        return plan

    def _awaited(self, dep: Any) -> str | None:
        return None if Path(dep.fs_path) in self.foreseen else self._maker(dep)

    def _maker(self, dep: Any) -> str | None:
        path = Path(dep.fs_path)
        for output, stage in self.unknown.items():
            if path.is_relative_to(output) or output.is_relative_to(path):
                return stage
        return None

    def _hash(self, dep: Any) -> Any:
        path = Path(dep.fs_path)
        if path in self.pins:
            return self.pins[path]
        if path in self.foreseen and self._maker(dep):
            return self.foreseen[path]
        if files := [
            {"md5": h, "relpath": p.name} for p, h in self.pins.items() if p.parent == path
        ]:
            tree = Tree.from_list(files)
            tree.digest()
            return tree.oid
        for output, out in self.restored.items():
            if path.is_relative_to(output):
                part = out.get_obj(filter_info=str(path))
                return part.hash_info.value if part else None
        return dep.get_hash().value if dep.exists else None

    def _changed_inputs(self, stage: Any, hashes: Mapping[Any, Any]) -> list[str]:
        if stage.is_callback or stage.always_changed:
            return ["always"]
        if not any(entry.hash_info for entry in (*stage.deps, *stage.outs)):
            return ["never run"]
        changed = [
            str(dep)
            for dep, content in hashes.items()
            if (
                dep.status()
                if isinstance(dep, ParamsDependency)
                else content != dep.hash_info.value
            )
        ]
        return [*changed, "command"] if stage.changed_stage() else changed

    def _restore(self, stage: Any, hashes: Mapping[Any, Any], *, same_inputs: bool) -> bool:
        """Take the stage's outputs from the caches, if DVC would and they are there."""
        if stage.always_changed or not (stage.cmd and stage.deps and stage.outs):
            return False
        if any(out.persist for out in stage.outs) or None in hashes.values():
            return False
        if same_inputs and all(out.hash_info for out in stage.outs):
            entry = to_single_stage_lockfile(stage)
        elif not (entry := self._from_run_cache(stage, hashes)):
            return False
        cached = self.repo.stage_cache._create_stage(entry, wdir=stage.wdir)
        if not all(map(in_cache, cached.outs)):
            return False
        self.restored |= {Path(out.fs_path): out for out in cached.outs}
        return True

    def _from_run_cache(self, stage: Any, hashes: Mapping[Any, Any]) -> Any:
        key: dict[str, Any] = {"cmd": stage.cmd}
        for dep in sorted(hashes, key=lambda dep: dep.def_path):
            if isinstance(dep, ParamsDependency):
                key.setdefault("params", {})[dep.def_path] = hashes[dep]
            else:
                line = {"path": dep.def_path, "hash": "md5", "md5": hashes[dep]}
                key.setdefault("deps", []).append(line)
        key["outs"] = [{"path": path} for path in sorted(out.def_path for out in stage.outs)]
        cache, name = self.repo.stage_cache, _get_cache_hash(key, key=True)
        files = Path(cache._get_cache_dir(name)).glob("*")
        newest_first = sorted(files, key=lambda file: file.stat().st_mtime, reverse=True)
        return next(filter(None, (cache._load_cache(name, f.name) for f in newest_first)), None)
