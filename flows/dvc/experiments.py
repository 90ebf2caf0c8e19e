"""DVC's queue of experiments, in a git repository of our own inside the workspace's state.

To queue an experiment, DVC stashes the working tree and resets it, so a kill at that moment would
leave the user's edits in a stash. Its workers also outlive Ctrl-C, and run whatever else is queued.
So this repository holds copies of the few files that define a run, and the caller is the worker.
DVC has no public interface to its queue. tests/flows/sweep exercises the names that are used here.
"""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.config import Config, merge
from dvc.repo.experiments.executor.base import ExecutorResult
from dvc.repo.experiments.executor.local import TempDirExecutor
from dvc.repo.experiments.queue.tempdir import TempDirQueue
from dvc.repo.experiments.refs import WORKSPACE_STASH, ExpRefInfo
from dvc.repo.experiments.utils import exp_refs
from dvc.scm import Git
from dvc.utils.serialize import modify_yaml

from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import REFERENCE

from .repo import repository

RECORDS = ("params.yaml", "dvc.yaml", "dvc.lock", "models.lock", "start.lock")
"""The files that define a run. Each experiment has its own."""

_IGNORED = "/.dvc/\n/.nightschool/\n/artifacts/\n/reports/\n/logs\n"
_AUTHOR = "[user]\n\tname = Nightschool\n\temail = nightschool@localhost\n"


def sweep_repository(workspace: Workspace) -> Path | None:
    """The git repository whose experiment refs are those of the sweeps, if one has been run."""
    return workspace.sweeps if (workspace.sweeps / ".git").is_dir() else None


@dataclass(frozen=True)
class Experiment:
    """An experiment that has been taken from the queue."""

    workspace: Workspace
    """Its temporary copy of the records, which shares the original's cache and remotes."""
    _executor: Any

    def check_out(self, stages: Collection[str]) -> None:
        """Bring in what dvc.lock records for these stages and those before them, if cached."""
        if stages:
            with repository(self.workspace) as repo:
                repo.checkout(list(stages), with_deps=True, force=True, allow_missing=True)

    def save(self, stages: Collection[str], message: str) -> None:
        """Commit the experiment, in place of an earlier one of its name.

        Only `stages` stay in its dvc.lock. The other entries are the original's, and would pass
        that one's models off as this one's.
        """
        copy, executor = self.workspace, self._executor
        with modify_yaml(str(copy.root / "dvc.lock")) as lock:
            lock["stages"] = {name: each for name, each in lock["stages"].items() if name in stages}
        files = [*(copy.root / name for name in RECORDS), copy.model("base") / REFERENCE]
        executor.scm.add([str(file) for file in files if file.exists()], force=True)
        commit = executor.commit(executor.scm, executor.name, executor.name, message=message)
        ref = ExpRefInfo(executor.baseline_rev, executor.name)
        with _opened(copy.sweeps) as queue:
            earlier = [each for each in exp_refs(queue.scm) if each.name == ref.name]
            result = ExecutorResult(commit, ref, force=True)
            if not queue.collect_executor(queue.repo.experiments, executor, result):
                raise NightschoolError(f"DVC could not store {ref.name} in {copy.sweeps}.")
            for each in set(map(str, earlier)) - {str(ref)}:
                queue.scm.remove_ref(each)


class ExperimentQueue:
    """Experiments on the workspace as it is now. Hold the workspace's lock while this is in use."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._folder = workspace, workspace.sweeps
        self._entries: dict[str, Any] = {}
        if not sweep_repository(workspace):
            self._create()
        self._clear()
        try:
            self._commit_baseline()
        except OSError:
            raise
        except Exception as error:  # Each of DVC's git libraries raises errors of its own.
            raise InputError(
                f"The record of earlier sweeps cannot be used ({type(error).__name__}: {error}). "
                f"Delete {self._folder}. Only their names are lost, and not their cached stages."
            ) from None

    def put(self, name: str, params: str) -> None:
        """Queue the experiment whose params.yaml has this text."""
        Workspace(self._folder).params.write_text(params, encoding="utf-8")
        with _opened(self._folder) as queue:
            queue.scm.add(["params.yaml"])  # Git could miss an edit that keeps the size and time.
            self._entries[name] = queue.repo.experiments.queue_one(queue, name=name, force=True)

    @contextmanager
    def take(self, name: str, parent: Path) -> Iterator[Experiment]:
        """Take an experiment from the queue, into a new folder in `parent` for this block."""
        with _opened(self._folder) as queue:
            executor = queue.init_executor(
                queue.repo.experiments, self._entries.pop(name), TempDirExecutor, wdir=str(parent)
            )
        try:
            copy = Workspace(Path(executor.root_dir), origin=self._workspace.root)
            # These are the arguments for DVC's own worker.
            (copy.root / ".dvc" / "tmp" / executor.PACKED_ARGS_FILE).unlink()
            self._share_cache(copy)
            yield Experiment(copy, executor)
        finally:
            executor.cleanup()

    def _create(self) -> None:
        """Make the repository aside, so that a kill cannot leave half of one."""
        new = self._workspace.scratch() / self._folder.name
        for folder in (new, self._folder):
            shutil.rmtree(folder, ignore_errors=True)
        new.mkdir()
        Git.init(new).close()
        with (new / ".git" / "config").open("a") as config:
            config.write(_AUTHOR)
        new.rename(self._folder)

    def _clear(self) -> None:
        """Drop the locks and the queued experiments that a killed sweep left."""
        git = self._folder / ".git"
        shutil.rmtree(self._folder / ".dvc", ignore_errors=True)
        for file in (*git.rglob("*.lock"), git / WORKSPACE_STASH, git / "logs" / WORKSPACE_STASH):
            file.unlink(missing_ok=True)
        (git / "index").unlink(missing_ok=True)

    def _commit_baseline(self) -> None:
        (self._folder / ".dvc").mkdir()
        (self._folder / ".gitignore").write_text(_IGNORED)
        present = [name for name in RECORDS if (self._workspace.root / name).exists()]
        for name in RECORDS:
            (self._folder / name).unlink(missing_ok=True)
            if name in present:
                shutil.copyfile(self._workspace.root / name, self._folder / name)
        with _opened(self._folder) as queue:
            queue.repo.scm.add([".gitignore", *present], force=True)
            queue.repo.scm.commit("Record the workspace before a sweep", no_verify=True)

    def _share_cache(self, copy: Workspace) -> None:
        with repository(self._workspace) as repo:
            settings, cache = repo.config.read(), repo.cache.local_cache_dir
        with Config(str(copy.root / ".dvc")).edit("local") as local:
            merge(local, settings)
            local["cache"]["dir"] = cache
            # DVC would leave a folder in /var/tmp for each copy.
            local["core"] |= {"no_scm": False, "site_cache_dir": str(copy.state / "site")}


class _Queue(TempDirQueue):  # type: ignore[misc]
    def _stash_commit_deps(self, *_: Any, **__: Any) -> None:
        """There are no data here to commit, nor the files that dvc.yaml may need to be read."""


@contextmanager
def _opened(folder: Path) -> Iterator[Any]:
    with repository(Workspace(folder)) as repo:
        yield _Queue(repo, WORKSPACE_STASH)
