"""Running one stage of a rehearsal in a process of its own, as a run does, and measuring it."""

import os
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil

from nightschool.core import nvidia
from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.records import read_record
from nightschool.core.workspace import IN_A_RUN, REHEARSING, Workspace

from ..fork_client import ForkServer

SECONDS_BETWEEN_READINGS = 0.5


@dataclass
class Measured:
    """What a stage took on its few rows."""

    seconds: float = 0.0
    peak_bytes: int = 0
    gpu_bytes: int | None = None
    """The most that any one GPU gained."""
    tally: Counter[str] = field(default_factory=Counter)

    def spent(self, label: str, *, later: bool = False) -> tuple[float, int]:
        """The seconds and the work under a progress bar, or under its `later` part alone."""
        key = f"{label}: later" if later else f"{label}:"
        return self.tally[f"{key} microseconds"] / 1e6, self.tally[f"{key} done"]

    def labels(self) -> set[str]:
        return {key.removesuffix(": done") for key in self.tally if key.endswith(": done")}


def run_measured(workspace: Workspace, stage: str, server: ForkServer | None) -> Measured:
    measured, started = Measured(), time.monotonic()
    environment = os.environ | {IN_A_RUN: "1", REHEARSING: "1"}
    with _watching_memory(measured):
        if server and server.is_ready():
            status = server.run(stage, str(workspace.root), environment)
        else:
            command = [sys.executable, "-P", "-m", "nightschool.stages.process", stage]
            status = subprocess.call(command, cwd=workspace.root, env=environment)
        measured.seconds = time.monotonic() - started

    log = workspace.log(stage).relative_to(workspace.root)
    name = f"Timing the {stage[5:]} model at runtime.batch_size" if "pace@" in stage else stage
    if not workspace.outcome(stage).exists():
        raise NightschoolError(
            f"{name} died in the rehearsal, with status {status}. If the system killed it, lower "
            f"the batch sizes under `runtime`, or the lengths. Its log is {log}."
        )
    outcome = read_record(workspace.outcome(stage))
    if outcome["status"] == 130:
        raise KeyboardInterrupt
    if outcome["status"]:
        kind = InputError if outcome["status"] == 2 else NightschoolError
        raise kind(
            f"{name} failed in the rehearsal. {outcome['error']}\n"
            f"The rehearsal's logs are in {log.parent}, and none of your outputs has changed."
        )
    measured.tally.update(outcome["tally"])
    measured.peak_bytes = max(measured.peak_bytes, outcome["peak_bytes"])
    return measured


@contextmanager
def _watching_memory(measured: Measured) -> Iterator[None]:
    """Follow the stage's processes from outside, since vLLM and each rank have their own."""
    older = {*psutil.Process().children()}
    before, ended = nvidia.used_memory() if nvidia.visible_gpu() else [], threading.Event()

    def watch() -> None:
        while not ended.wait(SECONDS_BETWEEN_READINGS):
            resident = 0
            for process in {*psutil.Process().children(recursive=True)} - older:
                with suppress(psutil.Error):
                    resident += process.memory_info().rss
            measured.peak_bytes = max(measured.peak_bytes, resident)
            if before:
                gains = (
                    now - then for now, then in zip(nvidia.used_memory(), before, strict=False)
                )
                measured.gpu_bytes = max([measured.gpu_bytes or 0, *gains])

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
