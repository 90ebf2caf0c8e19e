"""This process's one connection to Ray. Call `connect` before importing anything of Ray's."""

import atexit
import faulthandler
import logging
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError, NightschoolError, UnreachableError
from nightschool.core.telemetry import disable_telemetry

LOCAL = "local"

_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_PATIENCE_SECONDS = 30
"""How long to wait for a silent head node. After twice this, Ray ends the process silently."""

_joined: str | None = None


def connect(runtime: RuntimeSettings) -> None:
    """Join the cluster, or start one if it is `local`. Either lasts until this process ends."""
    global _joined
    address, timeout = runtime.ray_address, runtime.cluster.timeout
    assert address
    _check_installed()
    disable_telemetry()
    import ray

    if ray.is_initialized():
        if _joined in (address, None):  # A Ray worker is connected from its start.
            return
        ray.shutdown()
    deadline = time.monotonic() + timeout
    if address != LOCAL:
        _greet(address, timeout)
    _join(address, max(0.0, deadline - time.monotonic()))
    _joined = address


def on_other_machines(runtime: RuntimeSettings) -> bool:
    return runtime.ray_address not in (None, LOCAL)


def check_address(runtime: RuntimeSettings) -> None:
    """Check that the cluster's address answers, without importing Ray."""
    _check_installed()
    if runtime.ray_address and runtime.ray_address != LOCAL:
        _greet(runtime.ray_address, runtime.cluster.timeout)


def check_head(runtime: RuntimeSettings) -> None:
    """Call every few seconds while waiting on workers, since Ray does not report a lost head."""
    import ray

    _greet(ray.get_runtime_context().gcs_address, min(runtime.cluster.timeout, _PATIENCE_SECONDS))


def _check_installed() -> None:
    if find_spec("ray") is None:
        raise InputError(
            "runtime.ray_address is set, and Ray is not installed. Install Nightschool's `ray` "
            "extra, or run `nightschool set runtime.ray_address=null`."
        )


def _greet(address: str, seconds: float) -> None:
    """Fail soon if nothing listens at the address. Ray would go on trying for many minutes."""
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and int(port) < 2**16):
        raise InputError(
            f"runtime.ray_address is {address}. Set it to `local`, or to the head's host and "
            "port, such as 10.0.0.1:6379."
        )
    try:
        # A head node that uses TLS closes the connection, which also shows that it is up.
        with (
            socket.create_connection((host.strip("[]"), int(port)), seconds) as head,
            suppress(ConnectionError),
        ):
            head.sendall(_HTTP2_GREETING)
            head.recv(1)
    except (OSError, UnicodeError) as error:
        cause = f"silent for {seconds:g} s" if isinstance(error, TimeoutError) else error
        raise UnreachableError(
            f"The Ray cluster at {address} cannot be reached ({cause}). Check that its head is "
            "running, and runtime.ray_address."
        ) from None


def _join(address: str, seconds: float) -> None:
    import ray

    # At exit, either hook would hang on an unfinished `ray.init`.
    for hook in ray.shutdown, _leave:
        atexit.unregister(hook)
    joined: Future[None] = Future()
    on_terminate = signal.getsignal(signal.SIGTERM)
    threading.Thread(target=_stay_joined, args=(address, joined), daemon=True).start()
    cure = (
        "Ray's logs are in ray/session_latest, in the folder for temporary files."
        if address == LOCAL
        else f"Check that this machine has joined it, with `ray start --address={address}`, and "
        "has the head's versions of Ray and Python, and its token."
    )
    try:
        failure = joined.exception(seconds)
    except TimeoutError:
        raise UnreachableError(
            f"The Ray cluster at {address} was not ready within runtime.cluster.timeout. {cure}"
        ) from None
    atexit.register(_leave)
    if failure:
        cause = str(failure).strip().partition("\n")[0].rstrip(".:")
        raise NightschoolError(
            f"The Ray cluster at {address} cannot be used: {cause}. {cure}"
        ) from failure
    if on_terminate is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)  # Ray's handler prints a stack trace.


def _leave() -> None:
    """Disconnect at exit. Ray's own exit hook would wait for a silent head without end."""
    import ray

    with suppress(OSError, ValueError):
        sys.stdout.flush()
    with Path(os.devnull).open("w") as nowhere:
        # This timer needs no GIL, and ends the process with status 1.
        faulthandler.dump_traceback_later(_PATIENCE_SECONDS, file=nowhere, exit=True)
        try:
            ray.shutdown()
        finally:
            faulthandler.cancel_dump_traceback_later()


def _stay_joined(address: str, joined: Future[None]) -> None:
    """Call `ray.init` and never return, since Linux kills a local Ray when this thread ends."""
    import ray

    from nightschool.cluster.confinement import confine_driver, confined_head

    try:
        confine_driver()
        with confined_head() if address == LOCAL else nullcontext():
            ray.init(address, logging_level=logging.ERROR)
    except Exception as error:  # Ray raises nothing narrower.
        joined.set_exception(error)
    else:
        joined.set_result(None)
        threading.Event().wait()
