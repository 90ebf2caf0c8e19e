"""The Prefect flow: one task for each stage of dvc.yaml."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from nightschool.core.workspace import Workspace

from .connection import connected


def run_flow(
    workspace: Workspace, graph: Mapping[str, list[str]], step: Callable[[str], None]
) -> None:
    """Call `step` on each stage in turn. `graph` gives each stage's upstream stages, in order."""
    configure(workspace)
    from prefect import flow, task
    from prefect.cache_policies import NO_CACHE
    from prefect.context import FlowRunContext

    def pipeline() -> None:
        states: dict[str, Any] = {}
        for stage, upstream in graph.items():
            # DVC is the cache. Prefect keeps the history.
            turn = task(name=stage, task_run_name=stage, cache_policy=NO_CACHE)(step)
            states[stage] = turn(stage, wait_for=[states[s] for s in upstream], return_state=True)
            states[stage].result()

    if FlowRunContext.get():  # The stages are tasks of a night.
        pipeline()
    else:
        with connected(workspace):
            flow(name="nightschool")(pipeline)()


def configure(workspace: Workspace) -> None:
    """Keep Prefect's history in the workspace, unless the environment says otherwise.

    Call this before Prefect is imported.
    """
    if not os.environ.get("PREFECT_API_URL"):
        os.environ.pop("PREFECT_API_URL", None)
    workspace.state.mkdir(exist_ok=True)  # Prefect makes its home, but not that folder's parent.
    defaults = {
        "PREFECT_HOME": str(workspace.state / "prefect"),
        "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
        "PREFECT_LOGGING_LEVEL": "CRITICAL",
        "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
        "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
