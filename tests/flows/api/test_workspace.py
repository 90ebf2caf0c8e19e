"""`nightschool.Workspace` does what the commands do, and leaves its caller as it was."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nightschool import BusyError, InputError, Workspace
from nightschool.config.settings import read_settings
from nightschool.core import workspace as core
from nightschool.flows import lock

REPOSITORY = Path(__file__).parents[3]

NOTEBOOK = """
import asyncio, contextlib, io, json, os, signal, sys
from concurrent.futures import ThreadPoolExecutor
import psutil
import nightschool

def surroundings():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return os.getcwd(), dict(os.environ), handlers, blocked, psutil.Process().children()

async def cell():
    workspace, other = map(nightschool.Workspace, sys.argv[1:])
    with ThreadPoolExecutor() as threads:
        elsewhere = threads.submit(other.status)
        results = {"run": workspace.run(), "other": elsewhere.result()}
    return results | {
        "status": workspace.status(),
        "night": workspace.nightly(),
        "releases": workspace.releases(),
        "pulled": workspace.pull("pulled"),
        "gc": workspace.gc(dry_run=True),
        "dev": workspace.metrics().dev["sft"].accuracy,
        "right": workspace.answers("sft", split="dev")["correct"].to_pylist(),
        "compared": workspace.compare("base", "sft").models["sft"].accuracy,
        "reply": workspace.ask("1 + 2 + 3", model="sft").response,
    }

before = surroundings()
with contextlib.redirect_stdout(io.StringIO()) as out:
    with contextlib.redirect_stderr(io.StringIO()) as err:
        results = asyncio.run(cell())
assert surroundings() == before
assert not {"torch", "dvc", "prefect"} & set(sys.modules)
print(json.dumps(results | {"out": out.getvalue(), "err": err.getvalue()}))
"""

TYPED = """
import nightschool

workspace = nightschool.Workspace.init("here", recipe="smoke")
ran: list[str] = workspace.run("sft", keep="curate").ran
drawn: int = workspace.run().samples["sft"].generated
accuracy: float = workspace.metrics().dev["sft"].accuracy
workspace.set(workspace.sweep({"seed": range(3)}).runs[0].settings)
workspace.status().stages[0].naem  # type: ignore[attr-defined]
workspace.answers("sft", verdict="bad")  # type: ignore[arg-type]
"""


def test_set_writes_values_exactly(new):
    workspace = Workspace(new.root)
    text = ' yes: "no" # {x}\r\n\t\x00\x85\u2028😀 ' + "a  b" * 1200
    workspace.set(
        {
            "prompt.system": text,
            "sft.learning_rate": np.float64(1e-5),
            "seed": np.int64(7),
            "data.sources.0.name": "1e-5",
            "release.store": Path("null"),
        }
    )
    settings = read_settings(new.root / "params.yaml")
    assert (settings.prompt.system, settings.sft.learning_rate, settings.seed) == (text, 1e-5, 7)
    assert (settings.data.sources[0].name, settings.release.store) == ("1e-5", "null")


def test_errors_are_the_commands_and_change_nothing(new):
    workspace, before = Workspace(new.root), (new.root / "params.yaml").read_bytes()
    with pytest.raises(InputError) as raised:
        workspace.set({"seed": 1, "sft.lr": 1})
    said = new("nightschool", "set", "seed=1", "sft.lr=1", status=2).stderr
    assert said == f"error: {raised.value}\n"
    for call, message in (
        (lambda: workspace.set({"seed": object()}), "seed cannot be <object"),
        (lambda: workspace.set("seed=1"), "as a mapping"),
        (lambda: workspace.sweep({"seed": 1}), "Give seed a list"),
        (lambda: workspace.answers("stf"), "no model stf here. Choose from base, sft"),
        (lambda: workspace.answers("sft"), "`nightschool run evaluate@sft`"),
        (workspace.metrics, "`nightschool run report`"),
        (lambda: Workspace(new.root / "data"), "data is not a workspace"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert (new.root / "params.yaml").read_bytes() == before
    with lock.if_idle(core.Workspace(new.root)):
        holder = {"pid": 1, "host": "another", "command": "run", "since": 0}
        (new.root / ".nightschool/run.lock").write_text(json.dumps(holder))
        with pytest.raises(BusyError, match="Another run is using this workspace"):
            workspace.run()


def test_init_takes_paths_from_the_callers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"Say {number} twice.,{number} {number}\n" for number in range(60))
    Path("mine.csv").write_text("".join(["question,gold\n", *rows]))
    source = {"columns.answer": "gold", "grader": "exact"}
    workspace = Workspace.init("made", data="mine.csv", source=source)
    assert workspace.root == tmp_path / "made"
    assert read_settings(workspace.root / "params.yaml").data.sources[0].grader == "exact"
    monkeypatch.chdir(workspace.root / "data")
    assert Workspace().root == workspace.root


@pytest.mark.slow
def test_a_script_without_a_guard_does_a_night_as_a_notebook_would(finished, smoke, empty):
    other = shutil.copytree(smoke, empty.root / "other")
    (empty.root / "script.py").write_text(NOTEBOOK)
    got = json.loads(empty(sys.executable, "script.py", finished.root.name, other.name).stdout)
    assert finished.processes() == []

    assert got["run"] == finished.run()
    for name in ("status", "releases"):
        assert got[name] == json.loads(finished("nightschool", name, "--json").stdout)
    assert got["other"]["stages"][0]["state"] == "stale"
    assert got["night"]["decision"] == "promoted"
    assert got["night"]["champion"] == got["releases"]["champion"] == got["pulled"]["release"]
    assert all((empty.root / "pulled" / name).is_file() for name in got["pulled"]["files"])
    assert got["gc"]["bytes"] == sum(got["gc"]["kinds"].values())
    assert got["dev"] == got["compared"] == round(np.mean(got["right"]), 4)
    assert "\\boxed{" in got["reply"]
    assert got["out"] == ""
    assert "Checking what is stale." in got["err"]


@pytest.mark.slow
def test_ctrl_c_stops_a_run_and_frees_the_workspace(new):
    new.make_a_source_with("trap 'touch interrupted' INT; touch started; sleep 600")
    source = """
import nightschool
try:
    nightschool.Workspace().run()
except KeyboardInterrupt:
    print(nightschool.Workspace().gc().bytes >= 0)
"""
    with new.start(sys.executable, "-c", source) as script:
        new.wait_until((new.root / "started").exists)
        os.killpg(script.pid, signal.SIGINT)
        stdout, stderr = script.communicate()
    assert stdout == "True\n"
    assert (new.root / "interrupted").exists()
    assert "Traceback" not in stderr
    assert new.processes() == []


@pytest.mark.acceptance
def test_a_users_script_checks_under_strict_mypy(tmp_path):
    """mypy goes by folders, so it is shown the package as a wheel lays it out."""
    package = shutil.copytree(REPOSITORY / "nightschool", tmp_path / "site/nightschool")
    for part in ("flows", "stages"):
        shutil.copytree(REPOSITORY / part, package / part)
    (tmp_path / "script.py").write_text(TYPED)
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "script.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(package.parent)},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout
