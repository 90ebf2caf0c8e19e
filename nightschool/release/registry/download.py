"""Downloading a release, checking each path, size and checksum that its manifest gives."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightschool.core.errors import InputError
from nightschool.core.records import write_record
from nightschool.release.registry.records import DamagedError
from nightschool.release.registry.store import Store

MANIFEST = "manifest.json"
DECISION = "run/decision.json"
START = "start"
"""The folder, and the manifest's field, of what a release keeps for a warm start."""
CHUNK = 2**20


def download(store: Store, release: str, manifest: Mapping[str, Any], folder: Path | None) -> None:
    """Download the whole release into `folder`, or nothing if a file fails its check.

    With no folder, the release is only verified.
    """
    files = _listed(release, manifest)
    if folder is None:
        for name, listed in files.items():
            _copy(store, release, name, listed, Path(os.devnull))
        return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty, and pull replaces nothing. Name a new folder.")

    is_new = not folder.exists()
    draft = folder / f".pulling-{uuid.uuid4().hex}"
    try:
        for name, listed in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            _copy(store, release, name, listed, draft / name)
        for part in list(draft.iterdir()):
            part.rename(folder / part.name)
        write_record(folder / MANIFEST, manifest)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new:
            with suppress(OSError):  # It is empty only after a failure.
                folder.rmdir()


def copy_files(
    store: Store, release: str, files: Mapping[str, Any], targets: Mapping[str, Path]
) -> None:
    """Download some of `files`, a manifest's list, each to its target."""
    listed = _listed(release, {"files": files})
    for name, target in targets.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        _copy(store, release, name, listed[name], target)


def check_sizes(store: Store, release: str, manifest: Mapping[str, Any]) -> None:
    """Check that no file of the release is missing or cut short, without downloading any."""
    stored = store.files(f"{release}/")
    for name, (size, _) in _listed(release, manifest).items():
        if (file := stored.get(f"{release}/{name}")) is None:
            raise damaged(release, f"{name} is missing")
        if file.size != size:
            raise damaged(release, f"{name} does not match its checksum")


def _listed(release: str, manifest: Mapping[str, Any]) -> dict[str, tuple[int, str]]:
    files = manifest.get("files")
    if not isinstance(files, dict) or not files:
        raise damaged(release, "its manifest lists no files")
    listed = {}
    for name, about in files.items():
        parts = name.split("/")
        if {"", ".", ".."} & set(parts) or "\\" in name or not name.isprintable():
            raise damaged(release, f"its manifest names {name!r}, which is no path within it")
        match about:
            case {"size": int(size), "sha256": str(checksum)}:
                listed[name] = size, checksum
            case _:
                raise damaged(release, f"its manifest has no checksum for {name}")
    return listed


def _copy(store: Store, release: str, name: str, listed: tuple[int, str], target: Path) -> None:
    left, checksum = listed
    content = hashlib.sha256()
    try:
        with store.open(f"{release}/{name}") as source, target.open("wb") as file:
            while left >= 0 and (chunk := source.read(CHUNK)):
                left -= len(chunk)
                content.update(chunk)
                file.write(chunk)
    except FileNotFoundError:
        raise damaged(release, f"{name} is missing") from None
    if left or content.hexdigest() != checksum:
        raise damaged(release, f"{name} does not match its checksum")


def damaged(release: str, fault: str) -> DamagedError:
    return DamagedError(
        f"The release {release} is damaged: {fault}. Put back a copy of it, or run "
        "`nightschool releases --repair` to go on without it."
    )
