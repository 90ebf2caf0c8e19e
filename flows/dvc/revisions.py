"""What an experiment or a commit recorded, read from git and from DVC's cache.

No DVC repository is opened, since that writes in the workspace. So this works during a run, too.
"""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Any, Self

from dvc.config import Config
from dvc.repo.experiments.utils import exp_refs
from dvc.scm import SCM, RevError, SCMError, resolve_rev
from dvc_data.hashfile.tree import Tree

from nightschool.config.yaml import read_yaml
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace

from .experiments import sweep_repository
from .integrity import is_intact


class NotCachedError(InputError):
    """DVC's cache lacks a file, or holds it damaged."""


def copy_from_git(workspace: Workspace, revision: str, names: Iterable[str], folder: Path) -> None:
    """Copy those of the workspace's files that an experiment or a git revision has."""
    root = sweep_repository(workspace)
    swept = _experiments(root) if root else []
    if not root or revision not in swept:
        root = workspace.root
    try:
        with SCM(str(root)) as git:
            files = git.get_fs(resolve_rev(git, revision))
            within = root.resolve().relative_to(Path(git.root_dir).resolve())
            for name in names:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    (folder / name).write_bytes(files.cat_file(f"/{(within / name).as_posix()}"))
    except (RevError, SCMError, ValueError):  # The last is for what git cannot parse.
        raise _not_found(revision, [*swept, *_experiments(workspace.root)]) from None


def _experiments(root: Path) -> list[str]:
    """The names of the experiments in the git repository that holds `root`, if one does."""
    with suppress(SCMError), SCM(str(root)) as git:
        return [ref.name for ref in exp_refs(git)]
    return []


def _not_found(revision: str, experiments: list[str]) -> InputError:
    if experiments.count(revision) > 1:
        return InputError(
            f"Several commits have an experiment named {revision}. Give its hash instead, which "
            "`dvc exp list --all-commits` shows."
        )
    cure = "Give a name that `nightschool sweep` or `dvc exp list --all-commits` printed."
    if close := get_close_matches(revision, experiments, n=1):
        cure = f"Did you mean {close[0]}?"
    return InputError(f"There is no experiment or git revision {revision} here. {cure}")


@dataclass(frozen=True)
class RecordedRun:
    """The stages of a dvc.lock, whose files are looked for in a workspace's cache."""

    stages: dict[str, Any]
    cache: Path

    @classmethod
    def read(cls, workspace: Workspace, lock: Path) -> Self:
        """A dvc.lock that is missing records no stage."""
        recorded = read_yaml(lock) if lock.is_file() else None
        stages = recorded.get("stages") if isinstance(recorded, dict) else None
        own = workspace.root / ".dvc"
        cache = Config(str(own))["cache"].get("dir") or own / "cache"
        return cls(stages or {}, Path(cache, "files", "md5"))

    def inputs(self, stage: str) -> dict[str, str]:
        """The hash of each file and folder that the stage read, by its path."""
        return {dep["path"]: dep.get("md5") for dep in self.stages.get(stage, {}).get("deps", ())}

    def outputs(self, stage: str) -> dict[PurePosixPath, str]:
        """The hash of each file in the stage's folder of artifacts, by its path in that folder."""
        outs = {out["path"]: out.get("md5") for out in self.stages[stage].get("outs", ())}
        listing = json.loads(self.file(outs.get(f"artifacts/{stage}")).read_bytes())
        return {PurePosixPath(each["relpath"]): each["md5"] for each in listing}

    def file(self, md5: str | None) -> Path:
        """A file in the cache, which has been read and found intact."""
        if md5 and (path := self.cache / md5[:2] / md5[2:]).is_file() and is_intact(path):
            return path
        raise NotCachedError(f"DVC's cache has no intact copy of {md5}.")

    def restore(self, stage: str, folder: Path, parts: Iterable[str]) -> None:
        """Copy these files and folders of the stage's outputs into `folder`."""
        for path, md5 in self.outputs(stage).items():
            if path.parts[0] in parts and ".." not in path.parts:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.file(md5), folder / path)

    def left_behind(self, stage: str) -> Iterator[tuple[str, str]]:
        """Each stage up to `stage` that was not run again after one before it, with that one."""
        due, seen = [stage], {stage}
        for reader in due:
            for path, md5 in self.inputs(reader).items():
                top, writer, *rest = *PurePosixPath(path).parts, ""
                if top != "artifacts" or writer == "pin" or writer not in self.stages:
                    continue
                with suppress(NotCachedError):  # Then there is no telling.
                    if self._hash_of(writer, PurePosixPath(*rest)) != md5:
                        yield reader, writer
                due += {writer} - seen
                seen.add(writer)

    def _hash_of(self, stage: str, part: PurePosixPath) -> str:
        """The hash that DVC would give a file or a folder within the stage's outputs."""
        outputs = self.outputs(stage)
        if part in outputs:
            return outputs[part]
        inside = (path for path in outputs if path.is_relative_to(part))
        listing = [{"relpath": str(p.relative_to(part)), "md5": outputs[p]} for p in inside]
        tree = Tree.from_list(listing, hash_name="md5")
        tree.digest()
        return str(tree.oid)
