"""The rehearsal itself: each stage in turn, and then each model at its full batch size."""

import json
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from nightschool.config.endpoint import ServedModel
from nightschool.config.settings import Settings
from nightschool.core.console import console, duration
from nightschool.core.records import read_manifest, write_record
from nightschool.core.stages import MODELS, STAGES
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_rows
from nightschool.models.checkpoint import Checkpoint, named_checkpoint, stage_checkpoint
from nightschool.pins.parts import libraries_used
from nightschool.pins.pins import current_pins, write_pins

from ..checks.machine import quick_checks
from ..checks.models import check_given_rows, check_models
from ..checks.templates import check_conversations
from ..checks.traces import check_traces
from ..fork_client import ForkServer, fork_server
from ..guardian import ending_new_children
from .drawn import Drawn, SampleLog
from .material import Material
from .processes import Measured, run_measured
from .reduced import Changes, Reducer
from .rows import thin_out

AUDITED = 2
"""The problems on which a judge is audited."""

SFT_CHECKS = "sft with checks on dev"


@dataclass
class Rehearsal:
    workspace: Workspace
    settings: Settings
    pins: Mapping[Path, str]
    """The pins of the full run."""
    server: ForkServer | None

    measured: dict[str, Measured] = field(default_factory=dict)
    drawn: dict[str, Drawn] = field(default_factory=dict)
    disk: dict[str, int] = field(default_factory=dict)
    material: Material = field(init=False)
    reducer: Reducer = field(init=False)

    def run_stages(self) -> None:
        workspace, settings = self.workspace, self.settings
        self._samples = SampleLog(workspace, settings)
        self._run("ingest", {})
        labels = max((s.teacher.samples for s in settings.data.sources if s.teacher), default=0)
        table = workspace.artifacts("ingest") / "problems.parquet"
        thinning = thin_out(
            table, settings.curate.splits, labels, by_image=settings.curate.split_by_image
        )
        audit = {"audit": min(settings.curate.audit, AUDITED)} if settings.data.judges() else {}
        self._run("curate", audit, has_every_row=thinning.rows_per_row == 1)

        self.material = Material(workspace, settings, thinning)
        check_traces(workspace, settings, self.material.splits["train"])
        check_conversations(workspace, settings)
        check_given_rows(workspace, settings)
        self.reducer = reducer = Reducer(workspace, settings, self.material)
        self._run("difficulty", reducer.difficulty())
        self._run("synthesize", reducer.synthesize())
        taught = [
            row["response"] for row in read_rows(workspace.traces) if row["origin"] == "teacher"
        ]
        lengths = [sample.length for sample in self.drawn["synthesize"].own]
        reducer.traces = self.material.traces(taught, lengths)
        if settings.sft.enabled and settings.sft.dev_every:
            self._run("sft", reducer.sft_with_checks(), name=SFT_CHECKS)
        for stage in (name for name in STAGES if name in (*MODELS, "select", "scorer")):
            self._run(stage, getattr(reducer, stage)() if settings.enabled(stage) else {})
        for model in MODELS:
            self._run(f"evaluate@{model}", reducer.evaluate(model))
        for role, baseline in self.baselines.items():
            self._run("evaluate@base", reducer.baseline(baseline), name=role)
        self._run("search", reducer.search())
        self._run("report", reducer.report())

    @property
    def baselines(self) -> dict[str, str | ServedModel]:
        """By their roles, which also name their runs in `measured` and `drawn`."""
        return {f"baseline-{n}": each for n, each in enumerate(self.settings.evaluate.baselines, 1)}

    def runs(self, stage: str) -> list[str]:
        """The names of the runs in which a stage was rehearsed."""
        further = {"sft": [SFT_CHECKS], "evaluate@base": [*self.baselines]}.get(stage, [])
        return [name for name in (stage, *further) if name in self.measured]

    def model(self, role: str) -> Checkpoint | ServedModel:
        """A stage's model, a baseline, or the `teacher`, the `judge` or the `labeller`."""
        data = self.settings.data
        named = {
            "teacher": self.settings.synthesize.teacher,
            "judge": next(iter(data.judges()), None),
            "labeller": next(iter(data.teachers()), None),
            **self.baselines,
        }.get(role)
        if isinstance(named, str):
            return named_checkpoint(self.workspace, named)
        return named or stage_checkpoint(self.workspace, role if role in MODELS else "base")

    def time_engine(self, role: str, contexts: list[int], max_tokens: int) -> dict[str, Any]:
        """The manifest of stages/pace.py for a local model."""
        name, model = f"pace@{role}", self.model(role)
        assert isinstance(model, Checkpoint)
        console.print(f"Timing the {role} model at its full batch size.", style="bold")
        asked = {
            "model": asdict(replace(model, images=None)),
            "text": " ".join(each.question for each in self.material.splits["train"][:16]),
            "prompt": round(self.material.prompt_tokens),
            "contexts": contexts,
            "max_tokens": max_tokens,
        }
        write_record(self.workspace.pin(name), asked)
        self.measured[name] = run_measured(self.workspace, name, self.server)
        console.print(f"  done in {duration(self.measured[name].seconds)}")
        return read_manifest(self.workspace.artifacts(name))

    def _run(
        self, stage: str, changes: Changes, *, name: str | None = None, has_every_row: bool = False
    ) -> None:
        """`name` is for a stage's further run, which is measured apart."""
        name = name or stage
        pin = json.loads(self.pins[self.workspace.pin(stage)])
        if changes and pin["enabled"]:
            pin["settings"] = _merged(pin["settings"], {STAGES[stage].module: changes})
        if not has_every_row:  # An expectation may be about the count or the mean of the rows.
            pin.get("settings", {}).pop("expectations", None)
        write_record(self.workspace.pin(stage), pin)

        if is_shown := self.settings.enabled(stage):
            console.print(f"{name}: rehearsing", style="bold")
        self.measured[name] = measured = run_measured(self.workspace, stage, self.server)
        self.drawn[name] = self._samples.news(measured.tally["generated"])
        files = (each for each in self.workspace.artifacts(stage).rglob("*") if each.is_file())
        self.disk[name] = sum(file.stat().st_size for file in files)
        if is_shown:
            console.print(f"  done in {duration(measured.seconds)}")


@contextmanager
def rehearsed(workspace: Workspace, settings: Settings) -> Iterator[Rehearsal]:
    """Rehearse every stage. On leaving, all that was made is deleted but for the logs."""
    started, workspace = time.monotonic(), replace(workspace, is_rehearsal=True)
    shutil.rmtree(workspace.outputs, ignore_errors=True)
    try:
        with ending_new_children(), fork_server(libraries_used(STAGES, settings)) as server:
            pins = current_pins(workspace, settings)
            write_pins(pins)
            quick_checks(workspace, settings, STAGES)
            check_models(workspace, settings)
            rehearsal = Rehearsal(workspace, settings, pins, server)
            if server:
                server.is_ready()  # A run waits for the same imports, once.
            rehearsal.measured["pin"] = Measured(time.monotonic() - started)
            rehearsal.run_stages()
            yield rehearsal
    finally:
        for made in workspace.outputs.glob("*"):
            if made != workspace.log("pin").parent:
                shutil.rmtree(made, ignore_errors=True)


def _merged(values: dict[str, Any], changes: Changes) -> dict[str, Any]:
    """Nested settings, with those in `changes` replaced."""
    return values | {
        key: _merged(values.get(key) or {}, change) if isinstance(change, dict) else change
        for key, change in changes.items()
    }
