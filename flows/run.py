"""A run, one stage at a time."""

import shutil
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nightschool.config.settings import Settings
from nightschool.core.console import console, duration
from nightschool.core.disk import full_disk
from nightschool.core.errors import InputError, NightschoolError, TransientError
from nightschool.core.records import amend_manifest, read_record
from nightschool.core.stages import STAGES
from nightschool.core.workspace import Workspace
from nightschool.pins.parts import libraries_used
from nightschool.pins.pins import current_pins, update_revisions, write_pins

from .checks.machine import quick_checks
from .checks.models import check_before, check_given_rows
from .dvc import remote, repo
from .dvc.plan import StagePlan, plan_stages
from .dvc.reasons import why
from .fork_client import ForkServer, fork_server
from .prefect.flow import run_flow
from .terminal import INTACT

if TYPE_CHECKING:
    from .start import WarmStart

_WITHOUT_RUNNING = {"restore": "restored from the cache", "store": "stored in the cache again"}


@dataclass
class Run:
    workspace: Workspace
    settings: Settings
    forced: Collection[str] = ()
    kept: Collection[str] = ()

    pins: Mapping[Path, str] = field(default_factory=dict)
    needed: set[str] = field(default_factory=set)
    ran: list[str] = field(default_factory=list)
    cached: list[str] = field(default_factory=list)
    samples: dict[str, dict[str, int]] = field(default_factory=dict)
    _warm_start: "WarmStart | None" = None
    """Set while the weights that training starts from are still to be chosen."""

    @cached_property
    def graph(self) -> dict[str, list[str]]:
        repo.prepare(self.workspace)
        return repo.stage_graph(self.workspace)

    @cached_property
    def _has_remote(self) -> bool:
        return remote.default_remote(self.workspace) is not None

    @property
    def _trains_on_new_traces(self) -> bool:
        return "sft" in self.needed and {"synthesize", "sft"}.isdisjoint(self.kept)

    def pin(self, *, update: bool = False) -> None:
        shutil.rmtree(self.workspace.scratch())
        # A stage of the user's that makes a source must have run before that source is pinned.
        if makers := self.graph.get("pin"):
            self.up_to(makers)
        if update:
            update_revisions(self.workspace, self.settings)
        if self.settings.model.start == "champion":
            from .start import WarmStart  # Slow to import.

            self._warm_start = WarmStart(self.workspace, self.settings)
            self._warm_start.lock_champion()
        self._write_pins()

    def _write_pins(self) -> None:
        self.pins = current_pins(self.workspace, self.settings)
        write_pins(self.pins)

    def up_to(self, targets: Collection[str]) -> None:
        """Bring the targets and all that they depend on up to date. None means every stage."""
        needed = self._upstream(targets or self.graph)
        self.needed = set(needed)
        if self._warm_start and "sft" in needed:
            self._advance(self._upstream(["curate"]))
            self._warm_start.lock_start()
            self._warm_start = None
            self._write_pins()
        self._advance(needed)
        if "prefer" in needed:  # The scorer comes after it.
            check_given_rows(self.workspace, self.settings)

    def _upstream(self, targets: Collection[str]) -> dict[str, list[str]]:
        """The part of the graph that holds the targets and all that they depend on."""
        needed = set(targets)
        for stage in reversed(self.graph):
            if stage in needed:
                needed.update(self.graph[stage])
        return {stage: before for stage, before in self.graph.items() if stage in needed}

    def _advance(self, graph: Mapping[str, list[str]]) -> None:
        """Give the stages of `graph` their turns. Prefect is started only if one has to run."""
        waiting = [stage for stage in graph if stage not in self.ran + self.cached]
        if not waiting:
            return
        plans = plan_stages(self.workspace)
        if due := [s for s in waiting if s in self.forced or not plans[s].is_cached]:
            count = sum(not self._is_idle(plans[stage]) for stage in due)
            console.print(f"{count} of the stages may have to run.", style="dim")
            quick_checks(self.workspace, self.settings, due)
            rest = {stage: [s for s in graph[stage] if s in waiting] for stage in waiting}
            try:
                # The server imports the stages' libraries while Prefect starts.
                with fork_server(self._libraries([plans[s] for s in due])) as server:
                    run_flow(self.workspace, rest, lambda stage: self.step(stage, server))
            except KeyboardInterrupt:
                console.print(f"Stopped. {INTACT}")
                raise
            return
        for stage in waiting:
            if plans[stage].action != "nothing":
                self.step(stage)
            elif stage != "pin":
                self.cached.append(stage)
            if stage in self.ran:  # What was to be restored proved damaged, so the plans are void.
                self._advance(graph)
                return

    def _libraries(self, due: Iterable[StagePlan]) -> set[str]:
        """The libraries that the stages will probably import.

        A stage that is only forced is left out, because its samples are cached.
        """
        working = [p.stage for p in due if p.stage in STAGES and not p.is_cached]
        return libraries_used(working, self.settings)

    def step(self, stage: str, server: ForkServer | None = None) -> None:
        """Run, restore or skip a stage. It is planned anew, now that the earlier ones have run."""
        if stage == "pin":
            self._reproduce(stage, server)
            write_pins(self.pins)  # It read params.yaml again, which may have been edited since.
            return
        plan = self._plan(stage)
        if plan.action == "run" and stage not in self.forced and self._has_remote:
            self._has_remote = remote.fetch(self.workspace, stage)
            plan = self._plan(stage)
        if stage in self.forced:
            self._execute(stage, "forced", server)
        elif plan.action == "run" and self._is_idle(plan):
            self._reproduce(stage, server)
            self.cached.append(stage)
        elif plan.action == "run" and stage not in self.kept:
            self._execute(stage, why(plan, self.workspace, self.pins), server)
        else:
            if plan.action in _WITHOUT_RUNNING:
                repo.reproduce(self.workspace, stage, reread=False)
                console.print(f"{stage}: {_WITHOUT_RUNNING[plan.action]}")
            elif plan.action == "run":
                self._keep(stage)
            self.cached.append(stage)

    def _is_idle(self, plan: StagePlan) -> bool:
        """Whether it is a stage of a scorer that is still off. A run says nothing of its turn."""
        is_off = plan.stage in ("scorer", "search") and not self.settings.enabled(plan.stage)
        return is_off and {"never run", f"artifacts/pin/{plan.stage}.json"}.isdisjoint(plan.changed)

    def _plan(self, stage: str) -> StagePlan:
        """The stage's plan, for which every byte that would be restored has just been read."""
        plan = plan_stages(self.workspace, only=stage)[stage]
        if plan.action == "restore":
            return plan_stages(self.workspace, only=stage, reread=True)[stage]
        return plan

    def _execute(self, stage: str, reason: str, server: ForkServer | None) -> None:
        enabled = self.settings.enabled(stage)
        console.print(f"{stage}: {reason if enabled else 'disabled'}", style="bold")
        check_before(stage, self.workspace, self.settings)
        if stage in ("difficulty", "synthesize") and self._trains_on_new_traces:
            from .checks.traces import check_traces, curated_problems  # Slow to import.

            check_traces(self.workspace, self.settings, curated_problems(self.workspace))
        outcome, started = self.workspace.outcome(stage), time.monotonic()
        self._reproduce(stage, server)
        self.ran.append(stage)
        if stage in STAGES:  # Only now, when DVC has stored the outputs.
            shutil.rmtree(self.workspace.checkpoints(stage), ignore_errors=True)

        summary = f"  done in {duration(time.monotonic() - started)}"
        samples = read_record(outcome)["samples"] if outcome.exists() else {}
        if any(samples.values()):
            self.samples[stage] = samples
            summary += f", {samples['generated']:,} samples drawn and {samples['reused']:,} reused"
        if enabled:
            console.print(summary)

    def _reproduce(self, stage: str, server: ForkServer | None) -> None:
        self.workspace.outcome(stage).unlink(missing_ok=True)
        try:
            repo.reproduce(self.workspace, stage, force=stage in self.forced, server=server)
        except repo.StageFailedError as error:
            raise _failure(self.workspace, stage, error) from None

    def _keep(self, stage: str) -> None:
        if stage in STAGES:
            amend_manifest(self.workspace.artifacts(stage), kept=True)
        repo.commit(self.workspace, stage)
        console.print(f"{stage}: kept although stale")


def _failure(workspace: Workspace, stage: str, error: Exception) -> BaseException:
    if not workspace.outcome(stage).exists():
        killed = " If the system killed it, lower the batch sizes under `runtime`."
        cause = full_disk(workspace.root) or f"{stage} {error}.{killed if stage in STAGES else ''}"
        return NightschoolError(f"{cause} {INTACT}")
    outcome = read_record(workspace.outcome(stage))
    if outcome["status"] == 130:
        return KeyboardInterrupt()
    kind = InputError if outcome["status"] == 2 else NightschoolError
    return (TransientError if outcome["passing"] else kind)(
        f"{stage} failed. {outcome['error']}\n{INTACT}"
    )
