"""A run, one stage at a time."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nightschool.config.settings import Settings
from nightschool.errors import InputError, NightschoolError
from nightschool.manifest import amend_manifest, read_record
from nightschool.progress import console, duration
from nightschool.workspace import STAGES, Workspace

from . import dvc_graph
from .forecast import forecast
from .pipeline import run_flow
from .preflight import check_before
from .reasons import why

INTACT = "Earlier outputs are intact, and the next run goes on from here."


@dataclass
class Run:
    workspace: Workspace
    settings: Settings
    forced: set[str]
    kept: set[str]

    pins: Mapping[Path, str] = field(default_factory=dict)
    ran: list[str] = field(default_factory=list)
    cached: list[str] = field(default_factory=list)
    samples: dict[str, dict[str, int]] = field(default_factory=dict)

    def advance(self, graph: Mapping[str, list[str]]) -> None:
        """Give the stages of `graph` their turns. Prefect is started only if one has to run."""
        waiting = [stage for stage in graph if stage not in self.ran + self.cached]
        if not waiting:
            return
        outlook = forecast(self.workspace)
        if any(
            s in self.forced or outlook[s].action not in ("nothing", "restore") for s in waiting
        ):
            rest = {stage: [s for s in graph[stage] if s in waiting] for stage in waiting}
            try:
                run_flow(self.workspace, rest, self.step)
            except KeyboardInterrupt:
                console.print(f"Stopped. {INTACT}")
                raise
            return
        for stage in waiting:
            if outlook[stage].action == "restore":
                self.step(stage)
            elif stage != "pin":
                self.cached.append(stage)

    def step(self, stage: str) -> None:
        """Give a stage its turn, judged afresh: what ran before it may have changed nothing."""
        if stage == "pin":
            dvc_graph.reproduce(self.workspace, stage)
            return
        outlook = forecast(self.workspace, only=stage)[stage]
        if stage in self.forced:
            self._execute(stage, "forced")
        elif outlook.action == "run" and stage not in self.kept:
            self._execute(stage, why(outlook, self.workspace, self.pins))
        else:
            if outlook.action == "restore":
                dvc_graph.reproduce(self.workspace, stage)
                console.print(f"{stage}: restored from the cache")
            elif outlook.action == "run":
                self._keep(stage)
            self.cached.append(stage)

    def _execute(self, stage: str, reason: str) -> None:
        enabled = self.settings.enabled(stage)
        console.print(f"{stage}: {reason if enabled else 'disabled'}", style="bold")
        check_before(stage, self.workspace, self.settings)
        outcome = self.workspace.outcome(stage)
        outcome.unlink(missing_ok=True)
        started = time.monotonic()
        try:
            dvc_graph.reproduce(self.workspace, stage, force=stage in self.forced)
        except dvc_graph.StageFailedError as error:
            raise _failure(stage, outcome, error) from None
        self.ran.append(stage)

        summary = f"  done in {duration(time.monotonic() - started)}"
        samples = read_record(outcome)["samples"] if outcome.exists() else {}
        if any(samples.values()):
            self.samples[stage] = samples
            summary += f", {samples['generated']:,} samples drawn and {samples['reused']:,} reused"
        if enabled:
            console.print(summary)

    def _keep(self, stage: str) -> None:
        if stage in STAGES:
            amend_manifest(self.workspace.artifacts(stage), kept=True)
        dvc_graph.commit(self.workspace, stage)
        console.print(f"{stage}: kept although stale")


def _failure(stage: str, outcome: Path, error: Exception) -> BaseException:
    if not outcome.exists():
        killed = " If the system killed it, lower the batch sizes under `runtime`."
        return NightschoolError(f"{stage} {error}.{killed if stage in STAGES else ''} {INTACT}")
    status = read_record(outcome)["status"]
    if status == 130:
        return KeyboardInterrupt()
    return (InputError if status == 2 else NightschoolError)(f"{stage} failed. {INTACT}")
