"""`nightschool-stage NAME`: the process in which DVC runs one stage.

A stage takes its settings from its pin and not from params.yaml, so an edit made during a run
cannot end up in outputs that are filed under the earlier settings.
"""

import atexit
import gc
import importlib
import inspect
import logging
import os
import resource
import shutil
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightschool.config.expectations import Expectations
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import parse_settings, read_section
from nightschool.core.console import console, divert_output, tally
from nightschool.core.disk import full_disk
from nightschool.core.errors import InputError, NightschoolError, TransientError
from nightschool.core.host import share_cores
from nightschool.core.records import amend_manifest, read_record, write_manifest, write_record
from nightschool.core.stages import IMAGES, STAGES
from nightschool.core.telemetry import disable_telemetry
from nightschool.core.text import printable
from nightschool.core.timings import record_timing
from nightschool.core.workspace import IN_A_RUN, REHEARSING, Workspace
from nightschool.models.checkpoint import pass_on, stage_checkpoint
from nightschool.models.warm_start import Start, starting_checkpoint
from nightschool.pins.settings import spelt_out

from . import pin
from .fork_server import serve


def run_stage(workspace: Workspace, stage: str, runtime: RuntimeSettings) -> None:
    if not workspace.pin(stage).is_file():
        raise InputError(f"{stage} has no pin yet. Run `nightschool-stage pin` first.")
    pinned = read_record(workspace.pin(stage))
    start = Start.of(pinned["start"]) if "start" in pinned else None
    started, before = time.monotonic(), tally.copy()
    # Run by hand, a stage would otherwise write through hard links into DVC's cache.
    shutil.rmtree(workspace.artifacts(stage), ignore_errors=True)
    if pinned["enabled"]:
        _call(workspace, stage, pinned, runtime, start)
    else:
        if (parent := STAGES[stage].parent) == "base":
            pass_on(workspace, stage, starting_checkpoint(workspace, start))
        elif parent:
            pass_on(workspace, stage, stage_checkpoint(workspace, parent))
        write_manifest(workspace.output(stage), {})
        if stage == "select":
            workspace.select_hash.touch()
    if stage == "scorer":
        workspace.scorer_ready.touch()
    amend_manifest(workspace.artifacts(stage), pin=spelt_out(STAGES[stage], pinned))
    samples = {name: tally[name] - before[name] for name in ("generated", "reused")}
    if not pinned["enabled"] or pinned["settings"].get(stage) == {"enabled": False}:
        samples["disabled"] = True
    record_timing(workspace, stage, seconds=round(time.monotonic() - started, 2), **samples)
    if IN_A_RUN not in os.environ:
        shutil.rmtree(workspace.checkpoints(stage), ignore_errors=True)


def _call(
    workspace: Workspace,
    stage: str,
    pinned: dict[str, Any],
    runtime: RuntimeSettings,
    start: Start | None,
) -> None:
    name, _, item = stage.partition("@")
    settings = pinned["settings"]
    sections = {key: value for key, value in settings.items() if key != "expectations"}
    offered = dict(parse_settings(sections, workspace.pin(stage).name)) | {
        "workspace": workspace,
        "item": item,
        "expectations": Expectations.model_validate(settings.get("expectations", {})),
        "runtime": runtime,
        "start": start,
        "reads_images": IMAGES in pinned.get("inputs", {}),
    }
    run = importlib.import_module(f"nightschool.stages.{name}").run
    run(*(offered[parameter] for parameter in inspect.signature(run).parameters))


def main() -> None:
    atexit.register(gc.freeze)  # Python's last garbage collection takes up to a second.
    disable_telemetry()
    share_cores()
    os.environ.setdefault("TQDM_DISABLE", "1")
    if sys.argv[1:2] == ["--fork-server"]:
        serve(int(sys.argv[2]), sys.argv[3:], lambda stage: _exit_status([stage]))
    else:
        sys.exit(_exit_status(sys.argv[1:]))


def _exit_status(arguments: list[str]) -> int:
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"):
        os.environ.pop(name, None)  # A pod may set these. A stage is no rank, and starts its own.
    try:
        if REHEARSING in os.environ:
            console.quiet = True  # What a stage says of so few rows would mislead. Its log has it.
            return _run_and_report(Workspace(Path.cwd(), is_rehearsal=True), arguments[0])
        if arguments not in [[name] for name in ("pin", *STAGES)]:
            raise InputError(f"Name one stage: pin, {', '.join(STAGES)}.")
        return _run_and_report(Workspace.find(), arguments[0])
    except NightschoolError as error:
        console.print(f"error: {error}")
        return error.exit_status


def _run_and_report(workspace: Workspace, stage: str) -> int:
    # By default TensorBoard writes among the checkpoints, which are deleted when the stage ends.
    os.environ.setdefault("TENSORBOARD_LOGGING_DIR", f"{workspace.root}/logs/tensorboard/{stage}")
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    logging.getLogger("nightschool").setLevel(logging.INFO)
    status, failure = 0, None
    try:
        divert_output(workspace.log(stage))
        if stage == "pin":
            pin.run(workspace)
        elif stage.startswith("pace@"):
            importlib.import_module("nightschool.stages.pace").run(
                workspace, stage, _runtime(workspace)
            )
        else:
            run_stage(workspace, stage, _runtime(workspace))
    except KeyboardInterrupt:
        status = 130
    except Exception as error:
        failure = _explained(error, workspace, stage)
        status = failure.exit_status
        if IN_A_RUN not in os.environ:
            console.print(f"error: {printable(str(failure))}")
    outcome = {
        "status": status,
        "error": failure and str(failure),
        "passing": isinstance(failure, TransientError),
        "samples": {"generated": tally["generated"], "reused": tally["reused"]},
    }
    if workspace.is_rehearsal:
        unit = 1 if sys.platform == "darwin" else 1024
        peak = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        outcome |= {"tally": tally, "peak_bytes": peak}
    with suppress(OSError):  # A full disk, which the run finds for itself.
        write_record(workspace.outcome(stage), outcome)
    return status


def _runtime(workspace: Workspace) -> RuntimeSettings:
    runtime = read_section(workspace.params, "runtime").runtime
    return runtime.model_copy(update={"report_to": []}) if workspace.is_rehearsal else runtime


def _explained(error: Exception, workspace: Workspace, stage: str) -> NightschoolError:
    with suppress(OSError):
        traceback.print_exc()
    if isinstance(error, NightschoolError):
        return error
    log = workspace.log(stage).relative_to(workspace.root)
    return full_disk(workspace.root, error) or NightschoolError(
        f"{type(error).__name__}: {error}\nThe traceback is in {log}."
    )


if __name__ == "__main__":
    main()
