"""Telling a full disk from other failures. Each library reports one in a way of its own."""

import shutil
from pathlib import Path

from nightschool.errors import NightschoolError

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
