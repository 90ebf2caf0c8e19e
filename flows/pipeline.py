"""The Prefect flow: one task for each stage of dvc.yaml."""

import os
import signal
from collections.abc import Callable, Mapping
from typing import Any

from nightschool.errors import NightschoolError
from nightschool.workspace import Workspace


def run_flow(
    workspace: Workspace, graph: Mapping[str, list[str]], step: Callable[[str], None]
) -> None:
    """Call `step` on each stage in turn. `graph` gives each stage's upstream stages, in order."""
    _configure(workspace)
    from prefect import flow, task
    from prefect.cache_policies import NO_CACHE

    @flow(name="nightschool")
    def pipeline() -> None:
        states: dict[str, Any] = {}
        for stage, upstream in graph.items():
            # DVC is the cache. Prefect keeps the history.
            turn = task(name=stage, task_run_name=stage, cache_policy=NO_CACHE)(step)
            states[stage] = turn(stage, wait_for=[states[s] for s in upstream], return_state=True)
            states[stage].result()

    _connect()
    pipeline()


def _configure(workspace: Workspace) -> None:
    """Keep the history in the workspace, unless the environment names a server or a home."""
    defaults = {
        "PREFECT_HOME": str(workspace.state / "prefect"),
        "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
        "PREFECT_LOGGING_LEVEL": "CRITICAL",
        "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def _connect() -> None:
    """Reach the server that the environment names, or else start a temporary one."""
    from prefect.client.orchestration import get_client

    # Ctrl-C goes to every child. The server inherits this mask, and lives to record the run's end.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        client = get_client(sync_client=True)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with client:
        if error := client.api_healthcheck():
            raise NightschoolError(
                f"The Prefect server at {client.api_url} does not answer ({error}). "
                "Start it, or unset PREFECT_API_URL to run without one."
            )
