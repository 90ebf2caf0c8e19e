"""`nightschool doctor`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text
from typer import Exit

from nightschool.core.errors import NightschoolError
from nightschool.core.stages import STAGES
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace

from ..terminal import results

if TYPE_CHECKING:
    from nightschool.config.settings import Settings

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


def doctor() -> None:
    """Check this machine, and what the settings name, against the recipe."""
    from nightschool.config.settings import read_settings

    from ..checks.doubt import DoubtError

    workspace = Workspace.find()
    table, failed = Table.grid(padding=(0, 2)), False
    for name, check in _checks(workspace, read_settings(workspace.params)).items():
        try:
            verdict, found = "ok", check()
        except DoubtError as doubt:
            verdict, found = "warning", str(doubt)
        except (NightschoolError, OSError) as error:
            verdict, found, failed = "failed", str(error), True
        if found:
            table.add_row(Text(verdict, _STYLES[verdict]), name, printable(found))
    results.print(table)
    raise Exit(int(failed))


def _checks(workspace: Workspace, settings: "Settings") -> dict[str, Callable[[], str | None]]:
    """Each check by name. One gives None if the recipe has no use for what it checks."""
    from nightschool.pins.pins import current_pins
    from nightschool.release.registry.registry import Registry, open_store

    from ..checks import cluster, machine, models, packages, services, traces
    from ..checks.store import check_store
    from ..dvc import repo
    from ..prefect import flow

    def inputs() -> str:
        current_pins(workspace, settings)
        models.check_models(workspace, settings)
        traces.check_traces(workspace, settings, traces.source_problems(workspace, settings))
        return "Every source and model was found."

    repo.prepare(workspace)
    flow.configure(workspace)
    release, trains_here = settings.release, machine.trains_here(settings.runtime)
    return {
        "inputs": inputs,
        "device": lambda: None if settings.runtime.ray_address else machine.check_device(settings),
        "cluster": lambda: cluster.check_cluster(workspace, settings),
        "training": lambda: machine.check_training(workspace, settings),
        "compiler": lambda: machine.check_triton(settings, STAGES) if trains_here else None,
        "bitsandbytes": lambda: (
            packages.check_bitsandbytes(settings, STAGES) if trains_here else None
        ),
        "trackers": lambda: packages.check_trackers(settings),
        "lengths": lambda: machine.check_lengths(settings),
        "memory": lambda: machine.check_device_memory(workspace, settings, STAGES),
        "sandbox": lambda: machine.check_sandbox(settings),
        "disk": lambda: machine.check_disk(workspace, settings, STAGES),
        "store": lambda: check_store(
            Registry(open_store(release.store, workspace.root)), single_writer=release.single_writer
        ),
        "endpoint": lambda: services.check_endpoint(settings),
        "vLLM": lambda: services.check_vllm_server(settings),
        "DVC remote": lambda: services.check_remote(workspace),
        "Prefect": lambda: services.check_prefect(workspace),
        "schedule": lambda: services.check_schedule(settings),
        "webhook": services.check_webhook,
    }
