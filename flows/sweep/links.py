"""Links from an experiment's copy to the user's files, whether or not git knows of them.

Every relative path then means in the copy what it means in the workspace. So the pins are the same
in both, and each can restore the stages that the other ran.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from nightschool.config.settings import Settings
from nightschool.core.workspace import Workspace

from ..dvc.experiments import RECORDS
from ..dvc.repo import repository

_WRITTEN = (*RECORDS, ".dvc", ".nightschool", "artifacts", "reports", "logs")

_OF_GIT_AND_DVC = (".git", ".gitignore", "dvc.yaml", "dvc.lock", "*.dvc")
"""DVC would act on these, and so write through their links, in whichever folder they are."""


class Links:
    def __init__(self, workspace: Workspace) -> None:
        self._root = root = workspace.root.resolve()
        with repository(workspace) as repo:
            stages = [each for each in repo.index.stages if each.relpath == "dvc.yaml"]
            outs = [os.path.relpath(out.fs_path, repo.root_dir) for s in stages for out in s.outs]
            self._written = {Path(os.path.normpath(root / name)) for name in (*_WRITTEN, *outs)}
            self._read = [dep.def_path for stage in stages for dep in stage.deps]

    def parent(self, folder: Path, settings: Iterable[Settings]) -> Path:
        """A place for copies within `folder`, from which paths such as ../data are found too."""
        texts = [*self._read, *_texts([each.model_dump(mode="json") for each in settings])]
        levels = max(Path(os.path.normpath(text)).parts.count("..") for text in texts)
        if not (above := self._root.parents[:levels]):
            return folder
        folder.mkdir(parents=True)
        _link(above[-1], folder, self._written)
        return folder / self._root.parent.relative_to(above[-1])

    def fill(self, copy: Workspace) -> None:
        _link(self._root, copy.root, self._written)


def _link(source: Path, folder: Path, written: Collection[Path]) -> None:
    """Link each entry of `source` from `folder`. Nothing that a run writes is behind a link."""
    for entry in source.iterdir():
        if entry in written or any(map(entry.match, _OF_GIT_AND_DVC)):
            continue
        if entry.is_dir() and any(path.is_relative_to(entry) for path in written):
            (folder / entry.name).mkdir()
            _link(entry, folder / entry.name, written)
        else:
            (folder / entry.name).symlink_to(entry)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
