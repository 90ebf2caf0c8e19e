"""The bubblewrap command that confines Python to its own libraries and an empty scratch folder."""

import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

SCRATCH = "/tmp"

_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")


def interpreter() -> Path:
    """Python itself, and not a virtual environment's link to it in the workspace."""
    return Path(sys.executable).resolve()


def installed_packages() -> list[str]:
    return sorted(
        {str(Path(sysconfig.get_path(name)).resolve()) for name in ("purelib", "platlib")}
    )


def python_environment(packages: Sequence[str] = ()) -> dict[str, str]:
    """The only environment variables that a sandboxed program sees."""
    home = Path(sys.base_prefix).resolve()
    return {
        **({"PYTHONPATH": ":".join(packages), "HOME": SCRATCH} if packages else {}),
        "PYTHONHOME": str(home),
        "PYTHONHASHSEED": "0",
        # Without /proc, the loader cannot look for libraries beside the interpreter.
        "LD_LIBRARY_PATH": str(home / "lib"),
        # Each further arena would reserve 64 MB of the program's memory limit.
        "MALLOC_ARENA_MAX": "1",
    }


def find_bubblewrap() -> str | None:
    return shutil.which("bwrap")


def confinement(
    bubblewrap: str, scratch_bytes: int, filter_descriptor: int, packages: Sequence[str] = ()
) -> list[str]:
    """The bwrap command line, to which the caller appends the command to confine."""
    home = Path(sys.base_prefix).resolve()
    # Not all of /usr or of Python's prefix is mounted, since containers often keep the workspace in
    # /usr/src/app.
    visible = (*_SYSTEM_LIBRARIES, home / "lib", home / sys.platlibdir, interpreter(), *packages)
    mounts = (("--ro-bind-try", path, path) for path in dict.fromkeys(map(str, visible)))
    return [
        bubblewrap,
        *("--unshare-all", "--unshare-user", "--hostname", "sandbox", "--cap-drop", "ALL"),
        *("--die-with-parent", "--new-session", "--seccomp", str(filter_descriptor)),
        *("--size", str(scratch_bytes), "--tmpfs", SCRATCH, "--chdir", SCRATCH),
        *(word for mount in mounts for word in mount),
        *("--remount-ro", "/", "--"),
    ]
