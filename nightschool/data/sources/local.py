"""Finding files on this machine."""

import glob
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nightschool.config.stages.data import Source
from nightschool.core.errors import InputError
from nightschool.data.sources.origin import Origin, is_clutter, is_glob


def find(root: Path, source: Source) -> list[Origin]:
    """List the files that a source's path, folder or glob names."""
    try:
        return list(_find(root, source))
    except OSError as error:
        raise unreadable(str(error.filename or source.path), error) from None


def unreadable(address: str, error: OSError) -> InputError:
    return InputError(
        f"{address} cannot be read: {error.strerror or error}. Mend that, or change data.sources."
    )


def _find(root: Path, source: Source) -> Iterator[Origin]:
    spelled = Path(source.path)
    path = _on_disk(root, spelled)
    if path.is_file():
        yield Origin(spelled.as_posix(), source, named=True, path=path)
    elif path.is_dir():
        found = _under(spelled, path, source, frozenset())
        yield from (replace(origin, folder=path) for origin in found)
    elif is_glob(source.path):
        yield from _matching(root, source)
    elif path.exists():
        raise InputError(f"{source.path} is no ordinary file. Save its rows in one, and name that.")
    else:
        raise InputError(
            f"{source.path} does not exist. Put your problems there, or correct the path. "
            "The name of a hub data set starts with hf://."
        )


def _on_disk(root: Path, spelled: Path) -> Path:
    # Unlike Path's, this expanduser leaves a name such as ~draft.csv alone.
    return root / os.path.expanduser(spelled)  # noqa: PTH111


def _matching(root: Path, source: Source) -> Iterator[Origin]:
    at_home = source.path.startswith("~/")
    start, base = (Path("~"), Path.home()) if at_home else (Path(), root)
    pattern = source.path.removeprefix("~/")
    # Path.glob refuses an absolute pattern.
    for match in sorted(glob.glob(pattern, root_dir=base, recursive=True)):  # noqa: PTH207
        if not is_clutter(Path(match).name):
            yield from _under(start / match, base / match, source, frozenset())


def _under(spelled: Path, path: Path, source: Source, above: frozenset[Path]) -> Iterator[Origin]:
    """Yield the file itself, or each file under the folder.

    Links are followed. `above` holds the folders that lead here, to stop a loop of links.
    """
    if path.is_file():
        yield Origin(spelled.as_posix(), source, named=False, path=path)
    elif path.is_dir() and (real := path.resolve()) not in above:
        for child in sorted(path.iterdir()):
            if not is_clutter(child.name):
                yield from _under(spelled / child.name, child, source, above | {real})
    elif not path.exists():
        raise InputError(f"{spelled} is a link to nothing. Restore its target, or delete it.")
