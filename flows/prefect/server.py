"""A real Prefect server on loopback. The temporary one that `run` uses fires no schedule."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.workspace import Workspace

from .connection import making_database, restarting

HOST = "127.0.0.1"
START_SECONDS = 180


def point_prefect_at(port: int) -> int:
    """Name `port`, or any free port for 0, as the server's. Call this before importing Prefect."""
    port = _free(port)
    os.environ["PREFECT_API_URL"] = f"http://{HOST}:{port}/api"
    return port


@contextmanager
def own_server(workspace: Workspace, port: int) -> Iterator[None]:
    """Run a server on the port that `point_prefect_at` gave, and restart it if it dies."""
    api = f"http://{HOST}:{port}/api"
    log = workspace.log("prefect")
    log.parent.mkdir(exist_ok=True)
    log.write_bytes(b"")

    def start() -> subprocess.Popen[bytes]:
        command = ["-P", "-m", "prefect", "server", "start", "--host", HOST, "--port", str(port)]
        settings = {
            "PREFECT_SERVER_LOGGING_LEVEL": "WARNING",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(workspace.state / "prefect" / "ui"),
        }
        with log.open("ab") as file:
            # In a session of its own it is spared Ctrl-C, and lives to record a night's end.
            return subprocess.Popen(
                [sys.executable, *command],
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    with making_database(workspace):
        server = start()
        _wait_for(api, server)

    def restart() -> None:
        nonlocal server
        server = start()

    try:
        with restarting(lambda: server, restart):
            yield
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):  # Then it is left to the guardian.
            server.wait(10)


def _free(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        raise InputError(
            f"Port {port} is taken. Set nightly.port to another, or set PREFECT_API_URL if a "
            "Prefect server of yours is there."
        ) from None


def _wait_for(api: str, server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.HTTPError):
            if httpx.get(f"{api}/health", trust_env=False).is_success:
                return
        time.sleep(0.5)
    raise NightschoolError("The Prefect server did not start. Its log is logs/prefect.log.")
