"""Getting files onto the disk, and telling a full one from other failures."""

import os
import shutil
from pathlib import Path

from nightschool.core.errors import NightschoolError

FULL_BYTES = 4 * 2**20
_SIGNS = ("no space left", "disk quota exceeded", "disk is full")


def full_disk(folder: Path, error: BaseException | None = None) -> NightschoolError | None:
    """The error to show if the disk that holds `folder` is full, or `error` says that one is."""
    said = any(sign in str(error).lower() for sign in _SIGNS)
    if said or shutil.disk_usage(folder).free < FULL_BYTES:
        return NightschoolError(
            "The disk is full. Free some of it, as `nightschool gc` does, and run again."
        )
    return None


def sync(path: Path) -> None:
    """Return once a file, or a folder's list of files, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
