"""Which of the user's files hold problems, and which split each one's name says it is."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nightschool.config.stages.data import Role, Source
from nightschool.core.errors import InputError
from nightschool.data.sources.catalogue import catalogue

from .contents import RAW

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "val", "valid", "validate", "validation"), "dev"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
    "gate": "gate",
}


@dataclass(frozen=True)
class Group:
    """The files that become one source of the workspace."""

    role: Role
    files: dict[str, Path]
    """Each file, by its path within the user's folder."""

    @property
    def place(self) -> dict[str, str]:
        """The source's `path`, and the `name` that makes several files one source."""
        if len(self.files) == 1:
            return {"path": next(iter(self.copies))}
        name = "problems" if self.role == "split" else self.role
        return {"path": f"{RAW}/{name}", "name": name}

    @property
    def copies(self) -> dict[str, Path]:
        folder = RAW if len(self.files) == 1 else self.place["path"]
        return {f"{folder}/{name}": path for name, path in self.files.items()}


def find_groups(data: Path, source: Source) -> tuple[list[Group], list[str]]:
    """The groups of files at `data`, the one to train on first, and the files that are left out."""
    if not data.exists():
        raise InputError(f"{data} does not exist. Give --from a file or a folder on this machine.")
    if not data.is_dir():
        return [Group("split", {data.name: data})], []
    origins = catalogue(Path.cwd(), [source.model_copy(update={"path": str(data.absolute())})])
    found = {
        origin.path.relative_to(data.absolute()).as_posix(): origin
        for origin in origins
        if origin.path
    }
    roles = roles_by_name([name for name, origin in found.items() if origin.readable])
    groups = [Group(role, {name: data / name for name in names}) for role, names in roles.items()]
    used = {name for group in groups for name in group.files}
    return groups, [name for name in found if name not in used and found[name].readable]


def roles_by_name(names: Sequence[str]) -> dict[Role, list[str]]:
    """The files of each role, starting with `split`: those to train on and to fill other splits.

    Beside a file that is named for training, one that is named for nothing is rarely problems, and
    is left out.
    """
    named: defaultdict[Role, list[str]] = defaultdict(list)
    for name in names:
        named[_role_of(name)].append(name)
    main = named["train"] or named["split"]
    if not main:
        return {"split": list(names)}
    held_out: tuple[Role, ...] = ("dev", "gate", "test")
    return {"split": main, **{role: named[role] for role in held_out if named[role]}}


def _role_of(name: str) -> Role:
    """The role that a word of the file's name gives, or else one of its nearest folder's."""
    for part in reversed(name.split("/")):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)
        if roles := {_ROLES[word] for word in map(str.lower, words) if word in _ROLES}:
            return roles.pop() if len(roles) == 1 else "split"
    return "split"
