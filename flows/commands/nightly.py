"""`nightschool nightly`."""

import json
import os
import signal
from contextlib import ExitStack
from typing import Annotated

from typer import Option

from nightschool.core.errors import InputError
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace

from ..api import operations
from ..prefect.connection import connected
from ..prefect.flow import configure
from ..terminal import stdout_to_stderr


def nightly(
    once: Annotated[bool, Option("--once", help="Do one night now.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print its decision as JSON.")] = False,
    pool: Annotated[
        str | None, Option(metavar="NAME", help="Hand the schedule to this Prefect work pool.")
    ] = None,
) -> None:
    """Retrain on a schedule, and release each model that passes the gate."""
    if as_json and not once:
        raise InputError("--json prints one night's decision, so it goes with --once.")
    if pool and (once or not os.environ.get("PREFECT_API_URL")):
        raise InputError("--pool needs PREFECT_API_URL to name the pool's server, and no --once.")
    workspace = Workspace.find()
    if not once:
        _schedule(workspace, pool)
        return
    with stdout_to_stderr():
        night = operations.night(workspace)
    if as_json:
        print(json.dumps({"decision": night.decision, "why": night.why}))
    else:
        print(f"{night.decision}: {printable(night.why)}")
        print(f"The champion is {night.champion}." if night.champion else "There is no champion.")


def _schedule(workspace: Workspace, pool: str | None) -> None:
    configure(workspace)
    from nightschool.config.settings import read_settings

    from .. import webhook
    from ..lock import holding
    from ..prefect.cron import next_nights
    from ..prefect.server import own_server, point_prefect_at

    settings = read_settings(workspace.params).nightly
    webhook.address()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as running:
        fault, cure = "Another process serves the nights of", "Stop that one first."
        running.enter_context(holding(workspace.state / "nightly.lock", "nightly", fault, cure))
        port = None if "PREFECT_API_URL" in os.environ else point_prefect_at(settings.port)
        next_nights(settings)  # A schedule that would never fire is refused before a server starts.
        if port:
            running.enter_context(own_server(workspace, port))
        running.enter_context(connected(workspace))

        from ..night import scheduled_night
        from ..prefect.schedule import deploy_nights, serve_nights

        if pool:
            deploy_nights(scheduled_night, workspace, settings, pool)
        else:
            serve_nights(scheduled_night, workspace, settings)
