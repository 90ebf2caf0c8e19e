"""The DVC driver: the graph of dvc.yaml, and the calls that act on one of its stages."""

import logging
import os
import subprocess
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from dvc.config import Config, ConfigError
from dvc.exceptions import DvcException
from dvc.lock import LockError
from dvc.repo import Repo
from dvc.scm import SCM, SCMError
from dvc.stage import run as dvc_run
from dvc.stage.exceptions import StageCmdFailedError

from nightschool.config.graph import read_marker
from nightschool.core.disk import full_disk
from nightschool.core.errors import BusyError, InputError, NightschoolError
from nightschool.core.stages import STAGES
from nightschool.core.workspace import IN_A_RUN, Workspace

from ..fork_client import ForkServer
from ..guardian import ending_new_children
from .added_dependencies import carry_over
from .integrity import in_cache, store_again, verifying
from .migration import FORMAT, migrate
from .recovery import check_lock_file, mend_run_cache, sparing_lock_file
from .template import template_folder

_GRAPH_CURE = "put back a copy, as `git restore dvc.yaml` does."


class StageFailedError(NightschoolError):
    """A stage's command ended badly, and has said why."""


@contextmanager
def repository(workspace: Workspace, *, reread: bool = False) -> Iterator[Any]:
    """DVC's view of the workspace as it is now, with DVC's errors turned into ours.

    With `reread`, each cached object that DVC looks at is hashed, even if it seems unchanged.
    """
    for name in ("dvc", "dvc_data", "dvc_objects"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        with (
            chdir(workspace.root),
            Repo(str(workspace.root)) as repo,
            verifying(repo, workspace, reread=reread),
        ):
            yield repo
    except DvcException as error:
        causes = list(_causes(error))
        if any(isinstance(cause, LockError) for cause in causes):
            raise BusyError("A dvc command is using this workspace. Wait for it to end.") from None
        if isinstance(causes[-1], StageCmdFailedError):
            raise StageFailedError(str(causes[-1])) from None
        check_lock_file(workspace)
        said = ": ".join(map(str, causes))
        cure = f"\nCorrect dvc.yaml, or {_GRAPH_CURE}" if "dvc.yaml" in said else ""
        unknown = InputError(f"DVC cannot go on: {said}{cure}")
        raise full_disk(workspace.root, unknown) or unknown from None
    except (AttributeError, NotImplementedError, TypeError):  # As DVC does on half a hash.
        check_lock_file(workspace)
        raise


def prepare(workspace: Workspace) -> None:
    """Bring dvc.yaml to the present format, and tell DVC whether git is there for it."""
    _tell_of_git(workspace)
    carried_over = workspace.root / f".dvc/tmp/carried-over-to-{FORMAT}"
    if read_marker(workspace.root / "dvc.yaml")["format"] != FORMAT:
        carried_over.unlink(missing_ok=True)  # First, in case the migration is cut short.
        migrate(workspace)
    # This has a mark of its own, since a dvc.yaml that is already migrated may come through git.
    if not carried_over.exists():
        if any((workspace.root / name).exists() for name in ("dvc.lock", ".dvc/cache")):
            with repository(workspace) as repo:
                carry_over(repo)
        carried_over.parent.mkdir(exist_ok=True)
        carried_over.touch()


def _tell_of_git(workspace: Workspace) -> None:
    (workspace.root / ".dvc").mkdir(exist_ok=True)
    try:
        config = Config(str(workspace.root / ".dvc"))
    except (ConfigError, UnicodeDecodeError) as error:
        raise InputError(
            f"DVC cannot read its settings: {str(error).rstrip('.')}. Correct .dvc/config and "
            ".dvc/config.local, or put back a copy."
        ) from None
    without_git = not _tracked_by_git(workspace)
    if config["core"].get("no_scm", False) != without_git:
        with config.edit("local") as local:
            local["core"]["no_scm"] = without_git


def stage_graph(workspace: Workspace) -> dict[str, list[str]]:
    with repository(workspace) as repo:
        check_graph(repo, workspace)
        return {stage.addressing: upstream for stage, upstream in ordered_stages(repo).items()}


def check_graph(repo: Any, workspace: Workspace) -> None:
    """Refuse a dvc.yaml that has lost a stage of ours, whose old outputs would pass for fresh."""
    declared = {Path(out.fs_path) for out in repo.index.outs}
    needed = [workspace.artifacts(name) for name in ("pin", "base", *STAGES)]
    for output in [*needed, workspace.reports / "report.html", workspace.reports / "metrics.json"]:
        if not any(output.is_relative_to(out) or out.is_relative_to(output) for out in declared):
            raise InputError(
                f"No stage in dvc.yaml makes {output.relative_to(workspace.root)}, so part of the "
                f"file is missing. Take that part from {template_folder() / 'dvc.yaml'}, or "
                f"{_GRAPH_CURE}"
            )


def ordered_stages(repo: Any) -> dict[Any, list[str]]:
    """Each stage with the names of those it depends on, in an order in which they can run."""
    from networkx import lexicographical_topological_sort

    graph = repo.index.graph
    rank = {name: number for number, name in enumerate(("pin", *STAGES))}
    order = lexicographical_topological_sort(
        graph.reverse(), key=lambda stage: (rank.get(stage.addressing, len(rank)), stage.addressing)
    )
    return {stage: [earlier.addressing for earlier in graph[stage]] for stage in order}


def reproduce(
    workspace: Workspace,
    stage: str,
    *,
    force: bool = False,
    server: ForkServer | None = None,
    reread: bool = True,
) -> None:
    """Bring one stage up to date. If that fails, its earlier outputs are put back.

    DVC swaps a new output for the cached object of the same hash, so objects are read first unless
    `reread` is false.
    """
    # The stages must run in this environment, whether or not it has been activated.
    scripts, path = sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)
    if not path.startswith(scripts + os.pathsep):
        os.environ["PATH"] = scripts + os.pathsep + path
    os.environ[IN_A_RUN] = "1"
    if not _runs_commands(os.environ.get("SHELL", "")):  # DVC starts each stage through it.
        os.environ["SHELL"] = "/bin/sh"
    forking = _forking(server, stage) if server and server.is_ready() else nullcontext()
    uncached = {}
    try:
        with (
            sparing_lock_file(workspace),
            ending_new_children(),
            repository(workspace, reread=reread) as repo,
        ):
            mend_run_cache(repo)
            for each in repo.stage.collect(stage):
                store_again(repo, each)  # DVC deletes the outputs before it runs the stage.
            uncached = _uncached_metrics(repo, stage)
            with forking:
                repo.reproduce(stage, single_item=True, force=force)
    except BusyError:
        raise
    except BaseException:  # Ctrl-C and a night's time limit too.
        with suppress(NightschoolError, OSError), repository(workspace) as repo:
            # A checkout verifies nothing by itself.
            outs = [out for each in repo.stage.collect(stage) for out in each.outs]
            if intact := [out.fs_path for out in outs if in_cache(out)]:
                repo.checkout(intact, force=True)
        for file, content in uncached.items():
            file.write_bytes(content)
        raise


def commit(workspace: Workspace, stage: str) -> None:
    """Record the stage's outputs, as they are, as the result of its present inputs."""
    with sparing_lock_file(workspace), repository(workspace, reread=True) as repo:
        repo.commit(stage, force=True)


def _runs_commands(shell: str) -> bool:
    """False for what a service's account has in place of a shell, such as nologin or false."""
    if Path(shell).name == "nologin":  # It would report each try to syslog as an attempted login.
        return False
    with suppress(OSError):
        tried = subprocess.run(
            [shell, "-c", "echo ready"], stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        return b"ready" in tried.stdout.split()
    return False


def _forking(server: ForkServer, stage: str) -> AbstractContextManager[object]:
    """Have `server` run the stage, unless the user has changed its command in dvc.yaml.

    DVC has no public hook for how a command is started.
    """
    in_a_shell = dvc_run._run

    def run(executable: str, command: str, **options: Any) -> None:
        if command != f"nightschool-stage {stage}":
            in_a_shell(executable, command, **options)
        elif status := server.run(stage, options["cwd"], options["env"]):
            raise StageCmdFailedError(command, status)

    return patch.object(dvc_run, "_run", run)


def _uncached_metrics(repo: Any, stage: str) -> dict[Path, bytes]:
    """The stage's metrics and plots that DVC does not cache, and so deletes and cannot restore."""
    outs = [out for each in repo.stage.collect(stage) for out in each.outs]
    files = [Path(o.fs_path) for o in outs if (o.is_metric or o.is_plot) and not o.use_cache]
    return {file: file.read_bytes() for file in files if file.is_file()}


def _tracked_by_git(workspace: Workspace) -> bool:
    """Whether DVC may use git here. It refuses a dvc.yaml that git ignores."""
    try:
        with SCM(str(workspace.root)) as git:
            return not any(
                git.is_ignored(str(workspace.root / f)) for f in ("dvc.yaml", "dvc.lock")
            )
    except SCMError:
        return False


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
