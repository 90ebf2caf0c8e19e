"""Reaching a Prefect server, and keeping one that we started alive."""

import re
import sqlite3
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path

from nightschool.core.console import console
from nightschool.core.errors import UnreachableError
from nightschool.core.workspace import Workspace

from ..guardian import sparing_from_ctrl_c

RESTART_SECONDS = 2


@contextmanager
def making_database(workspace: Workspace) -> Iterator[None]:
    """Wrap a server's start, and discard a database that an earlier start left half made.

    A server that was killed while it made its tables would never start on them again. Nor would
    it on a damaged database, which is set aside.
    """
    home = workspace.state / "prefect"
    unfinished, database = home / "unfinished", home / "prefect.db"
    if database.exists() and not unfinished.exists() and _is_damaged(database):
        aside = database.replace(home / "damaged.db")
        console.print(f"warning: Prefect's history is damaged, and starts again. It is in {aside}.")
    if unfinished.exists() or not database.exists():
        home.mkdir(parents=True, exist_ok=True)
        unfinished.touch()
        for part in home.glob("prefect.db*"):
            part.unlink()
    yield
    unfinished.unlink(missing_ok=True)


def _is_damaged(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database)) as connection:
            return bool(connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        return not isinstance(error, sqlite3.OperationalError)  # Such as a file that is busy.


@contextmanager
def connected(workspace: Workspace) -> Iterator[None]:
    """Reach the server that the environment names, or else run a temporary one."""
    from prefect.client.base import ServerType
    from prefect.client.orchestration import get_client

    # The server must live to record the run's end.
    with sparing_from_ctrl_c(), making_database(workspace):
        client = get_client(sync_client=True)
    with client:
        if error := client.api_healthcheck():
            raise UnreachableError(
                f"The Prefect server at {without_password(client.api_url)} does not answer "
                f"({type(error).__name__}). Start it, or unset PREFECT_API_URL to run without one."
            )
    temporary = client.server_type == ServerType.EPHEMERAL
    with _restarting_temporary_server() if temporary else nullcontext():
        yield


def _restarting_temporary_server() -> AbstractContextManager[None]:
    """`timeout`, systemd and Slurm send SIGTERM to every process of a job, and so to the server."""
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer()  # A singleton, which starts again on the same port.

    def restart() -> None:
        server.running = False
        with sparing_from_ctrl_c(), suppress(RuntimeError):  # The next check tries again.
            server.start()

    return restarting(lambda: server.server_process, restart)


@contextmanager
def restarting(
    process: Callable[[], subprocess.Popen[bytes] | None], restart: Callable[[], None]
) -> Iterator[None]:
    """Restart a Prefect server whenever its process has ended. Its clients retry meanwhile."""
    leaving = threading.Event()

    def supervise() -> None:
        while not leaving.wait(RESTART_SECONDS):
            if (server := process()) and server.poll() is not None:
                console.print("warning: the Prefect server stopped, and is being started again.")
                restart()

    try:
        threading.Thread(target=supervise, daemon=True).start()
        yield
    finally:
        leaving.set()


def without_password(url: object) -> str:
    return re.sub("//[^/]*@", "//", str(url))
