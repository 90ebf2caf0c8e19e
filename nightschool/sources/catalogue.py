"""Everything that the settings name, each once and with the name of its source."""

import os
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from nightschool.config.data import HUB, S3, Source
from nightschool.errors import InputError
from nightschool.sources import hub, local, s3
from nightschool.sources.origin import KINDS_READ, Origin, is_glob, unzipped


def catalogue(root: Path, sources: Sequence[Source]) -> list[Origin]:
    """Sorted by address. A file that several entries reach goes to the narrowest of them."""
    listings = sorted((_find(root, source) for source in sources), key=_breadth)
    chosen: dict[Hashable, Origin] = {}
    for listing in listings:
        for origin in listing:
            first = chosen.setdefault(identity(origin), origin)
            if first.named and origin.named and first.settings != origin.settings:
                raise InputError(
                    f"{origin.address} is in data.sources twice, with different settings. "
                    "Remove one of the entries."
                )
    return _with_sources(sorted(chosen.values(), key=lambda origin: origin.address))


def identity(origin: Origin) -> Hashable:
    """The same however a path is spelled. Each sheet that an entry names is a thing apart."""
    return (origin.path.resolve() if origin.path else origin.address, origin.settings.sheet)


def _find(root: Path, source: Source) -> list[Origin]:
    if source.path.startswith(HUB):
        return [hub.find(source)]
    found = s3.find(source) if source.path.startswith(S3) else local.find(root, source)
    if not found:
        state = "matches no file" if is_glob(source.path) else "holds no file"
        raise InputError(f"{source.path} {state}. Put your problems there, or correct the path.")
    if not any(origin.readable for origin in found):
        raise InputError(
            f"{source.path} has no file named as {KINDS_READ}, only such as {found[0].address}. "
            "Save your problems in one of those formats, or set the source's format."
        )
    for origin in found:
        if origin.address != (shown := os.fsencode(origin.address).decode(errors="replace")):
            raise InputError(f"The name of {shown} is not valid Unicode. Rename the file.")
    return found


def _breadth(listing: list[Origin]) -> tuple[bool, int, int]:
    first = listing[0]
    return (not first.named, len(listing), -len(first.settings.path))


def _with_sources(origins: list[Origin]) -> list[Origin]:
    """Give each origin the first of its possible names that no other origin could ask for."""
    options = [_possible_names(origin) for origin in origins]
    wanted = Counter(name for names in options for name in set(names))
    return [
        replace(origin, source=next((name for name in names if wanted[name] == 1), names[-1]))
        for origin, names in zip(origins, options, strict=True)
    ]


def _possible_names(origin: Origin) -> list[str]:
    """From short to long: train, gsm8k-train, train.jsonl, and at last the whole address."""
    settings = origin.settings
    if settings.name:
        return [settings.name]
    if not origin.readable:
        return [origin.address]
    if settings.path.startswith(HUB):
        return [*hub.possible_names(settings), origin.address]
    path = unzipped(origin.address)
    names = [path.stem, f"{path.parent.name}-{path.stem}", Path(origin.address).name]
    sheet = f"-{settings.sheet}" if settings.sheet else ""
    return [name + sheet for name in (*names, origin.address)]
