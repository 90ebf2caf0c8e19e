"""The files of a new workspace, and writing them without replacing any."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace

from ..dvc.template import template_folder

RAW = "data/raw"
"""Where a workspace keeps its data files."""


@dataclass(frozen=True)
class Contents:
    params: bytes
    copies: Mapping[str, Path]
    """For each path in the workspace, the file to copy there."""
    generated: Sequence[str] = ()
    generate: Callable[[Path], None] | None = None
    """Writes the `generated` paths under the folder that it is given."""


def refuse_to_replace(folder: Path, names: Sequence[str] = ()) -> None:
    for name in ("params.yaml", "dvc.yaml", *names):
        if os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is already there, and init replaces nothing. Name a new folder."
            )


def write_workspace(folder: Path, contents: Contents) -> None:
    from ..dvc.repo import prepare  # Slow to import.

    template = template_folder()
    # A file that already lies where it would be copied to is left as it is.
    copies = {
        name: source
        for name, source in contents.copies.items()
        if not ((folder / name).exists() and source.samefile(folder / name))
    }
    refuse_to_replace(folder, [*copies, *contents.generated])

    (folder / ".dvc").mkdir(parents=True, exist_ok=True)
    if contents.generate:
        contents.generate(folder)
    copies["dvc.yaml"] = template / "dvc.yaml"
    if not (folder / ".dvc/config").exists():
        copies[".dvc/config"] = template / ".dvc/config"
    for name in (".gitignore", ".dvcignore"):
        _add_lines(template / name, folder / name)
    for name, source in copies.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
    (folder / "params.yaml").write_bytes(contents.params)
    prepare(Workspace(folder.resolve()))


def _add_lines(source: Path, target: Path) -> None:
    own = target.read_bytes() if target.exists() else b""
    known = set(filter(None, own.splitlines()))
    added = [line + b"\n" for line in source.read_bytes().splitlines() if line not in known]
    target.write_bytes(own + (b"\n" if own else b"") + b"".join(added))
