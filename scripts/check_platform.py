"""Say why the pinned libraries would not install here. The Makefile runs this before it installs.

It runs on whichever Python the user has, so its syntax is that of Python 3.7.
"""

import platform
import re
import sys

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
OLDEST_MACOS = (14, 0)
OLDEST_GLIBC = (2, 28)


def fault() -> str:
    system, python = platform.system(), platform.python_version()
    macos, (libc, libc_version) = platform.mac_ver()[0], platform.libc_ver()
    if system not in ("Linux", "Darwin"):
        return f"Nightschool runs on Linux and macOS, and this is {system}. On Windows, use WSL 2."
    if system == "Darwin" and platform.machine() != "arm64":
        return (
            "On a Mac, Nightschool needs Apple silicon, since PyTorch has no build for Intel. If "
            "this Mac has it, name a Python built for arm64 with PYTHON=/path/to/python3."
        )
    if system == "Darwin" and _is_older(macos, OLDEST_MACOS):
        return f"PyTorch needs macOS 14 or newer, and this is {macos}. Upgrade macOS."
    if system == "Linux" and libc == "glibc" and _is_older(libc_version, OLDEST_GLIBC):
        return f"PyTorch needs glibc 2.28 or newer, and this is {libc_version}. Use a newer Linux."
    if not OLDEST_PYTHON <= _release(python) <= NEWEST_PYTHON:
        return (
            f"Nightschool needs Python 3.11 to 3.14, and this is {python}. Delete .venv if there "
            "is one, and name another Python, as in `make PYTHON=python3.12`."
        )
    return ""


def _is_older(version: str, oldest: "tuple[int, int]") -> bool:
    """False for a version that Python could not find out, which the installer is left to judge."""
    return bool(version) and _release(version) < oldest


def _release(version: str) -> "tuple[int, int]":
    major, minor, *_ = map(int, re.findall(r"\d+", f"{version}.0"))
    return major, minor


if __name__ == "__main__":
    sys.exit(fault() or 0)
