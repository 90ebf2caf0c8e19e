"""This machine's cores and memory, and PyTorch's use of them."""

import ctypes
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import psutil


def share_cores() -> None:
    """Keep OpenMP's idle threads from spinning for long. Call this before importing torch."""
    # OpenMP's threads wait for each other by spinning, 300,000 times by default. When another
    # program has one of the cores, every small operation then waits that long, and a stage takes
    # many times as long. With much less than this, they fall asleep between operations.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "20000")


def keep_freed_memory() -> None:
    """Have glibc keep the memory of freed tensors, which the next step would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**25)  # Keeping larger ones too fragments the heap.
        libc.mallopt(trim_threshold, 2**31 - 1)


def total_memory() -> int:
    memory: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # A container's limit, which may be `max`.
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def available_memory() -> int:
    ours: int = psutil.Process().memory_info().rss
    return int(min(psutil.virtual_memory().available, total_memory() - ours))


def processor() -> str:
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return named[1]
    return platform.machine()


def hardware(gpu: str | None, cores: int, processor: str) -> str:
    cpu = f"{cores} {'core' if cores == 1 else 'cores'} of {processor}"
    return f"{gpu} with {cpu}" if gpu else cpu


MOST_AT_ONCE = 16
"""The most sandboxed programs at a time, since each may take all the memory that it is allowed."""
