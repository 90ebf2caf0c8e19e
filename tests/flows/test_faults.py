"""`kill -9` at seeded moments of a smoke night, and other faults."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from nightschool.core.stages import MODELS
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import stage_checkpoint

# Each moment is a file that appears, and up to so many seconds after. Where a stage is named, it is
# first forgotten: its rerun must then give the same bytes, or all that follows it runs again.
MOMENTS = [
    ("everything", ".nightschool/prefect/prefect.db", 1),
    ("ingest", "logs/pin.log", 1),
    ("curate", "artifacts/curate/train.parquet", 0.5),
    ("difficulty", ".nightschool/samples/*", 1),
    ("synthesize", ".nightschool/samples/*", 0.3),
    ("sft", "logs/sft.log", 8),
    ("sft", ".nightschool/checkpoints/sft/*/checkpoint-5", 0.05),
    ("sft", "artifacts/sft/model/*", 0.1),
    ("rl", ".nightschool/checkpoints/rl/*/checkpoint-8", 2),
    ("rl", ".nightschool/checkpoints/rl/*/checkpoint-60", 0.05),
    ("merge", "artifacts/merge/*", 1),
    ("distill", ".nightschool/checkpoints/distill/*/checkpoint-*/complete", 2),
    ("distill", ".nightschool/outcomes/distill.json", 2),
    ("quantize", "artifacts/quantize/model/*", 0.1),
    ("evaluate@quantize", ".nightschool/outcomes/evaluate@quantize.json", 1),
    ("report", "reports/report.html", 0.3),
    (None, ".nightschool/samples/*", 0.3),
    (None, "releases/decisions/*.json", 0),
    (None, "releases/2*/model.safetensors", 0),
    (None, "releases/2*/manifest.json", 0),
]
SHORT_FORM = (8, 18)


def weights(root):
    workspace = Workspace(root)
    return [stage_checkpoint(workspace, model).weights()[0].read_bytes() for model in MODELS[1:]]


@pytest.mark.acceptance
@pytest.mark.parametrize(
    "seed",
    [pytest.param(n, marks=[pytest.mark.slow] * (n in SHORT_FORM)) for n in range(len(MOMENTS))],
)
def test_a_killed_night_is_finished_by_the_next(seed, request, first_run):
    stage, sign, seconds = MOMENTS[seed]
    shell = request.getfixturevalue("new" if stage == "everything" else "finished")
    if stage == "everything":
        del shell.environment["PREFECT_HOME"]
    elif stage:
        shell.forget(stage)
    for folder in ("logs", ".nightschool"):
        shutil.rmtree(shell.root / folder, ignore_errors=True)
    shell.set("runtime.checkpoint_minutes=0")

    running = shell.start("nightschool", "nightly", "--once")
    while not any(shell.root.glob(sign)):
        assert running.poll() is None, running.communicate()[1]
        time.sleep(0.001)
    time.sleep(random.Random(seed).uniform(0, seconds))
    (os.killpg if seed % 2 else os.kill)(running.pid, signal.SIGKILL)
    outcomes = set(shell.root.glob(".nightschool/outcomes/*"))
    running.communicate()
    assert running.returncode == -signal.SIGKILL
    shell.wait_until(lambda: not shell.processes())
    if "checkpoint" in sign:  # A trainer that lived on would have finished.
        assert set(shell.root.glob(".nightschool/outcomes/*")) == outcomes
    pointer = shell.root / "releases/champion.json"
    published = pointer.exists() and json.loads(pointer.read_text())["champion"]

    rerun = shell("nightschool", "nightly", "--once", "--json")
    assert json.loads(rerun.stdout)["decision"] == ("unchanged" if published else "promoted")
    assert "checkpoint" not in sign or "Resuming after step" in rerun.stderr
    assert weights(shell.root) == weights(first_run)
    assert len(json.loads(shell("nightschool", "releases", "--json").stdout)["releases"]) == 1
    shell("nightschool", "pull", "champion")
    assert (shell.root / "champion/model.safetensors").read_bytes() == weights(first_run)[-1]


@pytest.mark.slow
def test_after_kill_9_no_stage_lives_on_and_no_lock_is_left(new):
    new.make_a_source_with("trap '' TERM; touch started && sleep 600")
    running = new.start("nightschool", "run")
    new.wait_until((new.root / "started").exists)
    running.kill()  # Not reaped, so its pid, which DVC's lock names, still exists.
    new("nightschool", "gc")
    assert "sleep" not in [process.name() for process in new.processes()]
    assert "running" not in new.status()
    running.communicate()


@pytest.mark.xdist_group("finished")
@pytest.mark.parametrize("share", [0, 0.37])
def test_half_written_files_of_dvc_are_put_right(share, finished):
    whole = (finished.root / "dvc.lock").read_text()
    (finished.root / ".nightschool/dvc.lock").write_text(whole)
    (finished.root / "dvc.lock").write_text(whole[: int(share * len(whole))])
    (finished.root / ".dvc/tmp/rwlock").write_text('{"write": {"a')
    assert finished.run()["ran"] == []
    assert (finished.root / "dvc.lock").read_text() == whole


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_error_and_costs_nothing(finished, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk]).returncode:
        pytest.skip("only root can mount a small disk")
    try:
        finished.root = shutil.copytree(finished.root, disk / "w")
        before = weights(finished.root)
        finished.set("sft.epochs=2", "runtime.checkpoint_minutes=0")
        running = finished.start("nightschool", "run")
        finished.wait_until(lambda: any(finished.root.glob(".nightschool/checkpoints/*/*/*")))
        subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler"], capture_output=True)
        stderr = running.communicate()[1]
        assert (running.returncode, "Traceback" in stderr) == (1, False), stderr
        assert "disk is full" in stderr
        assert "disk" in finished("nightschool", "run", status=1).stderr

        assert "error" not in finished("nightschool", "gc").stderr
        (disk / "filler").unlink()
        finished.set("sft.epochs=1")
        assert finished.run()["ran"] == []
        assert weights(finished.root) == before
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
