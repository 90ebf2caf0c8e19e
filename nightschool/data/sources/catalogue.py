"""Listing the files and data sets that `data.sources` names, each once and with a source name."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nightschool.config.stages.data import HUB, REASONING_GYM, S3, Source
from nightschool.core.errors import InputError
from nightschool.core.images import SUFFIXES, ImageStore
from nightschool.data.sources import hub, local, reasoning_gym, s3
from nightschool.data.sources.origin import KINDS_READ, Origin, is_glob, unzipped


def catalogue(
    root: Path, sources: Sequence[Source], images: ImageStore | None = None
) -> list[Origin]:
    """List what the sources name, sorted by address.

    A file that several entries match gets the settings of the narrowest entry. With a store for
    `images`, the image files in a source's folder are left to the rows that name them.
    """
    found = [_find(root, source) for source in sources]
    if images:
        found = [[replace(o, images=images) for o in own if not _is_image(o)] for own in found]
    return _merged(found)


def _is_image(origin: Origin) -> bool:
    return not origin.readable and unzipped(origin.address).suffix.lower() in SUFFIXES


def as_configured(asked: list[Origin], root: Path, sources: Sequence[Source]) -> list[Origin]:
    """Fill in the settings and source name that each of `asked` has in the workspace's `sources`.

    The settings that `asked` states itself, from the command line, take precedence.
    """
    sheet = asked[0].settings.sheet
    remotes = tuple(kind for kind in (S3, HUB) if asked[0].address.startswith(kind))
    listings = []
    for source in sources:
        # Missing sources and other kinds of remote are skipped, so that a local file can be checked
        # offline.
        if "://" not in source.path or source.path.startswith(remotes):
            with suppress(InputError):
                listings.append(_find(root, source))
    entries = defaultdict(list)
    for entry in _merged(listings):
        if sheet is None or entry.settings.sheet in {None, sheet}:
            entries[_place(entry)].append(entry)
    return [
        _overlaid(origin, entry)
        for origin in asked
        for entry in entries[_place(origin)] or [origin]
    ]


def _merged(listings: list[list[Origin]]) -> list[Origin]:
    chosen: dict[Hashable, Origin] = {}
    sheeted: set[Hashable] = set()
    for listing in sorted(listings, key=_breadth):
        for origin in listing:
            place, sheet = _place(origin), origin.settings.sheet
            if sheet:
                sheeted.add(place)
            elif place in sheeted and not origin.named:
                continue
            first = chosen.setdefault((place, sheet), origin)
            if first.named and origin.named and first.settings != origin.settings:
                raise InputError(
                    f"{origin.address} is in data.sources twice, with different settings. "
                    "Remove one of the entries."
                )
    return _with_sources(sorted(chosen.values(), key=lambda origin: origin.address))


def _place(origin: Origin) -> Hashable:
    """What identifies a file, however its path is spelled."""
    return origin.path.resolve() if origin.path else origin.address


def _overlaid(asked: Origin, entry: Origin) -> Origin:
    own = asked.settings.model_dump(exclude_unset=True, exclude={"path"})
    for section in own.keys() & {"columns", "sql", "judge"}:
        own[section] = getattr(entry.settings, section).model_copy(update=own[section])
    if own.get("grader", "judge") != "judge":
        own["judge"] = asked.settings.judge
    settings = entry.settings.model_copy(update=own)
    return replace(entry, address=asked.address, named=asked.named, settings=settings)


def _find(root: Path, source: Source) -> list[Origin]:
    if source.path.startswith(HUB):
        return [replace(hub.find(source), root=root)]
    if source.path.startswith(REASONING_GYM):
        return [replace(reasoning_gym.find(source), root=root)]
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
    return [replace(origin, root=root) for origin in found]


def _breadth(listing: list[Origin]) -> tuple[bool, int, int]:
    """A sort key that puts the narrowest entry of `data.sources` first."""
    first = listing[0]
    return (not first.named, len(listing), -len(first.settings.path))


def _with_sources(origins: list[Origin]) -> list[Origin]:
    """Name each origin's source with the first of its possible names that no other one has."""
    options = [_possible_names(origin) for origin in origins]
    wanted = Counter(name for names in options for name in set(names))
    return [
        replace(origin, source=next((name for name in names if wanted[name] == 1), names[-1]))
        for origin, names in zip(origins, options, strict=True)
    ]


def _possible_names(origin: Origin) -> list[str]:
    """Names for a source, shortest first: train, gsm8k-train, train.jsonl, the whole address."""
    settings = origin.settings
    if settings.name:
        return [settings.name]
    if not origin.readable:
        return [origin.address]
    if settings.path.startswith(HUB):
        return [*hub.possible_names(settings), origin.address]
    if settings.path.startswith(REASONING_GYM):
        name = reasoning_gym.name_of(settings)
        return [name, f"{name}-{settings.role}", origin.address]
    path = unzipped(origin.address)
    names = [path.stem, f"{path.parent.name}-{path.stem}", Path(origin.address).name]
    sheet = f"-{settings.sheet}" if settings.sheet else ""
    return [name + sheet for name in (*names, origin.address)]
