"""A process that imports the heavy libraries once, and forks a process of its own for each stage.

Importing torch, transformers and TRL takes longer than most stages of a small run. The server does
no work itself, so each stage still starts clean, and gives all its memory back when it ends.
`flows/fork_client.py` starts the server and is the other side of its socket.
"""

import atexit
import ctypes
import gc
import json
import os
import signal
import socket
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
"""Libraries ask on import whether there is a GPU. This has torch answer without starting CUDA."""

_CUDA_NOT_INITIALIZED = 3


def serve(descriptor: int, libraries: Collection[str], run_stage: Callable[[str], int]) -> None:
    """Say `ready` on the socket. Then read one request a line, and answer with the exit status."""
    status = 1

    # Registered before any library's, this runs after theirs. It skips only the unloading of
    # modules, which would take half a second for each stage.
    @atexit.register
    def leave() -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):  # A full disk.
                stream.flush()
        os._exit(status)

    if _preload(libraries) and (request := _fork_for_each_request(descriptor)):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})  # The server has it blocked.
        os.environ.update(request["env"])
        os.chdir(request["cwd"])
        status = run_stage(request["stage"])


def _fork_for_each_request(descriptor: int) -> dict[str, Any] | None:
    """Returns in each forked process with its request, and in the server when the run has ended."""
    with socket.socket(fileno=descriptor) as link, link.makefile("rw") as lines:
        print("ready", file=lines, flush=True)
        while line := lines.readline():
            if not (child := os.fork()):
                return dict(json.loads(line))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=lines, flush=True)
    return None


def _preload(libraries: Collection[str]) -> bool:
    """Whether it is safe to fork afterwards. If not, each stage starts in the ordinary way."""
    is_ours = _ASK_NVML not in os.environ
    os.environ.setdefault(_ASK_NVML, "1")
    gc.disable()  # Imports make millions of objects, and next to no garbage.
    try:
        with _silenced(sys.stdout), _silenced(sys.stderr):
            _import(libraries)
    except Exception:  # The stage that needs the library will meet the fault again, and report it.
        return False
    gc.freeze()  # Or each stage's collector would copy every page that the imports filled.
    gc.enable()
    if is_ours:
        del os.environ[_ASK_NVML]
    return not _cuda_has_started()


@contextmanager
def _silenced(stream: TextIO) -> Iterator[None]:
    """Redirect the descriptor and not `sys.stderr`, which libraries keep for their log handlers."""
    original = os.dup(stream.fileno())
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
    try:
        yield
    finally:
        stream.flush()
        os.dup2(original, stream.fileno())
        os.close(original)


def _import(libraries: Collection[str]) -> None:
    """llm-compressor and mergekit are left to their one stage each: they patch other libraries."""
    if "great-expectations" in libraries:
        import great_expectations  # noqa: F401
    if "torch" in libraries:
        from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel  # noqa: F401
    if "trl" in libraries:
        from trl import GRPOTrainer, SFTTrainer  # noqa: F401


def _cuda_has_started() -> bool:
    """A process forked after CUDA's driver has started cannot use the GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALIZED)
