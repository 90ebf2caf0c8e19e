"""Checking the files that a release is made from against the hashes that dvc.lock has for them."""

import hashlib
import json
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from nightschool.config.yaml import read_yaml
from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.stages import lineage
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import stage_checkpoint

_md5 = partial(hashlib.md5, usedforsecurity=False)


def check_outputs(
    workspace: Workspace, stage: str, kept: Collection[str] = (), *, with_scorer: bool = False
) -> None:
    """Refuse to judge or release the model of `stage` if anything that is read for it has changed.

    `kept` names the other stages whose models go into the release.
    Every byte is read. No remembered hash is trusted, since damage need not change a file's times.
    """
    recorded = _recorded(workspace)
    scorer = [(name, workspace.artifacts(name)) for name in ("scorer", "search") if with_scorer]
    for maker, path in chain(_read_for_release(workspace, stage, kept), scorer):
        # The user's dvc.yaml may declare a folder's files one by one.
        parts = [path] if path in recorded else [p for p in recorded if p.is_relative_to(path)]
        if not parts or any(_dvc_hash(part) != recorded[part] for part in parts):
            raise NightschoolError(
                f"{path.relative_to(workspace.root)} is not what dvc.lock says that {maker} made, "
                f"so nothing was released. Make it again with `nightschool run {maker} --force`."
            )


def _read_for_release(
    workspace: Workspace, stage: str, kept: Collection[str]
) -> Iterator[tuple[str, Path]]:
    """Each path with the stage that makes it. A path is checked before it is used to find more."""
    for name in ("ingest", "curate", stage, f"evaluate@{stage}"):
        yield name, workspace.artifacts(name)
    models = {Path(stage_checkpoint(workspace, name).location) for name in (stage, *kept)}
    for name in dict.fromkeys([*lineage(stage)[:-1], *kept]):
        # Of an earlier stage with a model of its own, only the manifest is read, for the card.
        folder = workspace.model(name)
        unused = folder not in models and (folder / "config.json").is_file()
        yield name, workspace.artifacts(name) / ("manifest.json" if unused else "")
    for name in ("metrics.json", "report.html"):
        yield "report", workspace.reports / name


def _recorded(workspace: Workspace) -> dict[Path, str]:
    """The hash of each output, and of each file that the report was made from."""
    try:
        lock = read_yaml(workspace.root / "dvc.lock")
        outputs = [out for stage in lock["stages"].values() for out in stage.get("outs", ())]
        entries = [*lock["stages"]["report"]["deps"], *outputs]
        return {workspace.root / each["path"]: each["md5"] for each in entries if "md5" in each}
    except (AttributeError, InputError, KeyError, TypeError):
        raise NightschoolError(
            "dvc.lock does not record a finished run, so the candidate cannot be verified. "
            "Run `nightschool run`."
        ) from None


def _dvc_hash(path: Path) -> str | None:
    """The MD5 of a file, or of the list of a folder's files and their MD5s, as DVC writes it."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, _md5).hexdigest()
    if not path.is_dir():
        return None
    names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
    listing = [{"md5": _dvc_hash(path / name), "relpath": name} for name in names]
    return f"{_md5(json.dumps(listing).encode()).hexdigest()}.dir"
