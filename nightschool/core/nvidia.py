"""What NVIDIA's driver says of its GPUs. Asking it imports no torch, and starts no CUDA."""

import os
import subprocess
from contextlib import suppress


def visible_gpu() -> tuple[str, int] | None:
    """A GPU's name and its driver's major version. None if there is none, or the user hid them."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return None
    for line in _query("name,driver_version"):
        name, _, driver = line.rpartition(", ")
        if (major := driver.partition(".")[0]).isdecimal():
            return name, int(major)
    return None


def used_memory() -> list[int]:
    """The bytes in use on each GPU, by every process."""
    return [int(line) * 2**20 for line in _query("memory.used") if line.isdecimal()]


def _query(fields: str) -> list[str]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command, text=True, stderr=subprocess.DEVNULL, timeout=30
        ).splitlines()
    return []
