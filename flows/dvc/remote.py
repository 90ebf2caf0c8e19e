"""DVC's default remote, through which one machine restores the stages that another ran.

`dvc repro --pull` copies the remote's whole run cache before each stage, and stops if the remote is
down. This fetches the entry of one stage, by private names that a test exercises.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvc.stage.cache import _can_hash, _get_stage_hash
from dvc.stage.serialize import to_single_stage_lockfile

from nightschool.core.console import console
from nightschool.core.errors import NightschoolError, UnreachableError
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace

from .added_dependencies import copy_entries, earlier_keys
from .integrity import drop_if_damaged, store_again
from .recovery import mend_run_cache
from .repo import repository


def default_remote(workspace: Workspace) -> str | None:
    with repository(workspace) as repo:
        name: str | None = repo.config["core"].get("remote")
        return name


def push(workspace: Workspace) -> None:
    """Send the present outputs and the run cache. Nothing is sent that has not just been read."""
    with _reaching(workspace) as repo:
        uncached = set()
        for stage in repo.index.stages:
            store_again(repo, stage)
            # DVC pushes no output that git tracks, but cannot restore a stage without it.
            if not all(out.use_cache for out in stage.outs) and _can_hash(stage):
                uncached |= _objects(repo, stage)
        _check_unsent(repo, uncached.union(*repo.used_objs(force=True, push=True).values()))
        for entry in list(Path(repo.stage_cache.cache_dir).glob("*/*/*")):
            repo.stage_cache._load_cache(entry.parent.name, entry.name)  # Drops a damaged one.
        repo.cloud.push(uncached)
        repo.push(run_cache=True)


def fetch(workspace: Workspace, name: str) -> bool:
    """Bring in the stage's outputs if the remote has them, and say whether it could be asked."""
    try:
        with _reaching(workspace) as repo:
            (stage,) = repo.stage.collect(name)
            if _can_hash(stage) and all(dep.exists for dep in stage.deps):
                stage.save_deps()
                _fetch_entries(repo, _get_stage_hash(stage))
                for key in earlier_keys(to_single_stage_lockfile(stage)):
                    _fetch_entries(repo, key)
                    copy_entries(repo, Path(repo.stage_cache._get_cache_dir(key)).glob("*"))
                _pull(repo, _objects(repo, stage))
    except UnreachableError as error:
        console.print(f"warning: {printable(str(error))} Going on without it.")
        return False
    return True


def probe(workspace: Workspace) -> None:
    with _reaching(workspace) as repo:
        remote = repo.cloud.get_remote_odb()
        remote.fs.exists(remote.path)


def _check_unsent(repo: Any, objects: set[Any]) -> None:
    """Read the cached objects that the remote lacks, and stop if one is damaged."""
    names = {each.value for each in objects if each.name == "md5"}
    unsent = names - set(repo.cloud.get_remote_odb().oids_exist(names))
    if [name for name in unsent if drop_if_damaged(repo, name)]:
        raise NightschoolError(
            "Nothing was pushed, because DVC's cache held a damaged file. The next run stores it "
            "again, or reruns its stage."
        )


def _pull(repo: Any, objects: set[Any]) -> None:
    """Fetch the objects, and name those that the remote holds damaged, which no push replaces."""
    for fetched in repo.cloud.pull(objects).transferred:
        if drop_if_damaged(repo, fetched.value):
            theirs = repo.cloud.get_remote_odb().oid_to_path(fetched.value)
            cure = "Delete it there, and the next night pushes a good copy."
            console.print(f"warning: {theirs} on the DVC remote is damaged. {cure}", soft_wrap=True)


def _fetch_entries(repo: Any, key: str) -> None:
    remote = repo.cloud.get_remote_odb(hash_name="md5-dos2unix")
    theirs = remote.fs.join(remote.path, "runs", key[:2], key)
    ours = Path(repo.stage_cache._get_cache_dir(key))
    for entry in remote.fs.find(theirs) if remote.fs.exists(theirs) else []:
        ours.mkdir(parents=True, exist_ok=True)
        if not (copy := ours / remote.fs.name(entry)).exists():
            copy.write_bytes(remote.fs.cat_file(entry))


def _objects(repo: Any, stage: Any) -> set[Any]:
    mend_run_cache(repo)
    if not (entry := repo.stage_cache._load(stage)):
        return set()
    # Without `force`, DVC asks at the terminal about an entry whose outputs were never pushed.
    cached = repo.stage_cache._create_stage(entry, wdir=stage.wdir)
    return set().union(*cached.get_used_objs(force=True).values())


@contextmanager
def _reaching(workspace: Workspace) -> Iterator[Any]:
    with repository(workspace) as repo:
        try:
            yield repo
        except NightschoolError:
            raise
        except Exception as error:  # Each kind of remote raises its own library's errors.
            gist = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
            name = repo.config["core"]["remote"]
            raise UnreachableError(f"The DVC remote {name} cannot be used: {gist}.") from None
