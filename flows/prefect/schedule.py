"""The nightly deployment: serving it here, or handing it to a work pool."""

import re
import signal
import socket
import tempfile
import time
from datetime import UTC, datetime
from typing import Any
from unittest.mock import patch

from prefect import get_client, serve
from prefect.client.schemas import filters
from prefect.exceptions import ObjectNotFound
from prefect.runtime import deployment as this_deployment
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed
from prefect.types.entrypoint import EntrypointType

from nightschool.config.nightly import NightlySettings
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.workspace import Workspace

from .. import webhook
from ..terminal import INTACT, results
from .connection import without_password
from .cron import next_nights

RUNS_SHOWN = 3
RECONNECT_SECONDS = 30


def serve_nights(night: Any, workspace: Workspace, nightly: NightlySettings) -> None:
    deployment = _deployment(night, workspace, nightly)
    _announce(deployment_id := deployment.apply(), nightly)
    while True:
        try:
            _close_lost_nights(workspace, deployment_id)
            _serve(deployment)
            return
        except Exception as error:  # Prefect gives up on a server that is down for minutes.
            why = f"The schedule has lost Prefect's server ({type(error).__name__}), and waits."
            console.print(f"warning: {why}")
            webhook.notify(workspace, "failed", why)
        time.sleep(RECONNECT_SECONDS)
        with get_client(sync_client=True) as client:
            while client.api_healthcheck():
                time.sleep(RECONNECT_SECONDS)


def _serve(deployment: Any) -> None:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        # Prefect would work in /tmp/runner_storage, which is closed to all but its first user.
        with tempfile.TemporaryDirectory() as own, patch.object(tempfile, "tempdir", own):
            # A concurrency limit on the server would kill a long night whose lease was lost.
            serve(deployment, limit=1, pause_on_shutdown=False, print_starting_message=False)
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)  # Prefect's raises once its runner has stopped.


def deploy_nights(night: Any, workspace: Workspace, nightly: NightlySettings, pool: str) -> None:
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(
                f"There is no work pool {pool}. `prefect work-pool ls` lists those that there are."
            ) from None
    _announce(_deployment(night, workspace, nightly, pool).apply(), nightly)


def cancel_missed_nights() -> None:
    """Cancel the nights that were missed during downtime, since this one does their work."""
    if this_deployment.id is None:
        return
    late = filters.FlowRunFilter(
        deployment_id={"any_": [this_deployment.id]},
        state={"type": {"any_": ["SCHEDULED"]}},
        next_scheduled_start_time={"before_": datetime.now(UTC)},
    )
    skipped: Any = Cancelled(name="Skipped", message="Another night ran in its place.")
    with get_client(sync_client=True) as client:
        while runs := client.read_flow_runs(flow_run_filter=late):
            for run in runs:
                client.set_flow_run_state(run.id, skipped, force=True)


def _close_lost_nights(workspace: Workspace, deployment_id: object) -> None:
    """Mark as crashed the nights that were under way when their serving process died."""
    lost = filters.FlowRunFilter(
        deployment_id={"any_": [deployment_id]}, state={"type": {"any_": ["PENDING", "RUNNING"]}}
    )
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=lost):
            why = f"The night of {run.expected_start_time:%Y-%m-%d} was cut short. {INTACT}"
            client.set_flow_run_state(run.id, Crashed(message=why), force=True)
            webhook.notify(workspace, "failed", why)


def _deployment(
    night: Any, workspace: Workspace, nightly: NightlySettings, pool: str | None = None
) -> Any:
    # On a shared server, two workspaces of one name must not take each other's nights.
    place = digest(pool or socket.gethostname(), str(workspace.root))[:6]
    return night.to_deployment(
        name=f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', workspace.root.name)}-{place}",
        schedule=Cron(nightly.cron, timezone=nightly.timezone),
        parameters={"root": str(workspace.root)},
        entrypoint_type=EntrypointType.MODULE_PATH,
        work_pool_name=pool,
    )


def _announce(deployment_id: object, nightly: NightlySettings) -> None:
    results.print(f"The next nights, in {nightly.timezone}:")
    for night in next_nights(nightly, RUNS_SHOWN):
        results.print(f"  {night:%a %Y-%m-%d %H:%M}")
    page = f"{get_current_settings().ui_url}/deployments/deployment/{deployment_id}"
    results.print(f"Prefect's UI: {without_password(page)}", soft_wrap=True)
