"""RL's results from before formats 4 and 5 stay valid. DVC is real, and a command stands for RL."""

import json
import os
import shutil
from pathlib import Path

import pytest

from nightschool.config.yaml import read_yaml
from nightschool.core.records import write_record
from nightschool.core.workspace import Workspace
from nightschool.flows.dvc import remote, repo
from nightschool.flows.dvc.plan import plan_stages
from nightschool.flows.dvc.reasons import why

TRAIN = "echo rl >> ran && mkdir artifacts/rl && cp artifacts/pin/rl.json artifacts/rl/model"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())


def older(root, store, version=3):
    """A workspace whose other stages are frozen, so that only the new ones and rl can be due."""
    graph = read_yaml(Path(__file__).with_name(f"dvc_format_{version}.yaml"))
    for name, stage in graph["stages"].items():
        stage.get("do", stage).update({"cmd": TRAIN} if name == "rl" else {"frozen": True})
    for dep in graph["stages"]["rl"]["deps"]:
        (root / dep).parent.mkdir(parents=True, exist_ok=True)
        (root / dep).write_text(dep)
    (root / "params.yaml").write_text("seed: 0")
    (root / "dvc.yaml").write_text(json.dumps(graph))
    (root / ".dvc").mkdir()
    core = f"[core]\nno_scm = true\nsite_cache_dir = {root}/.dvc/tmp/site\nremote = r\n"
    (root / ".dvc/config").write_text(f"{core}['remote \"r\"']\nurl = {store}\n")
    for stage in ("select", "scorer"):
        write_record(Workspace(root).pin(stage), {"enabled": version == 4 and stage == "select"})
    return Workspace(root)


def train(workspace, pin):
    workspace.pin("rl").write_text(pin)
    repo.reproduce(workspace, "rl")
    return workspace.model("rl").read_text()


@pytest.mark.parametrize("version", [3, 4])
def test_the_lock_file_the_run_cache_and_the_remote_still_serve(version, tmp_path):
    workspace = older(tmp_path / "here", tmp_path / "remote", version)
    for pin in ("earlier", "present"):
        train(workspace, pin)
    with repo.repository(workspace) as dvc:
        dvc.push("rl", run_cache=True)

    repo.prepare(workspace)
    plans = plan_stages(workspace)
    assert (plans["scorer"].action, plans["rl"].action) == ("run", "nothing")
    for stage in ("select", "scorer"):
        repo.reproduce(workspace, stage)
    assert [train(workspace, pin) for pin in ("present", "earlier")] == ["present", "earlier"]

    shutil.rmtree(workspace.root / ".dvc/cache")
    workspace.pin("rl").write_text("present")
    assert remote.fetch(workspace, "rl")
    assert train(workspace, "present") == "present"
    assert (workspace.root / "ran").read_text().split() == ["rl", "rl"]

    workspace.select_hash.unlink()
    workspace.select_hash.write_text("the hash of a table")
    assert remote.fetch(workspace, "rl")
    plan = plan_stages(workspace, only="rl")["rl"]
    assert (plan.action, why(plan, workspace, {})) == ("run", "select has a new result")


def test_a_dvc_yaml_that_was_migrated_elsewhere_retrains_nothing(tmp_path):
    here, there = (older(tmp_path / name, tmp_path / "remote") for name in ("here", "there"))
    train(here, "present")
    repo.prepare(there)
    shutil.copy(there.root / "dvc.yaml", here.root)
    repo.prepare(here)
    assert plan_stages(here)["rl"].action == "nothing"


def test_damaged_records_do_not_stop_the_migration(tmp_path):
    workspace = older(tmp_path, tmp_path / "remote")
    entry = tmp_path / ".dvc/cache/runs/ab/abc/def"
    entry.parent.mkdir(parents=True)
    for file in (entry, tmp_path / "dvc.lock"):
        file.write_text("stages: [artifacts/pin/rl.json")
    repo.prepare(workspace)
    assert "select" in read_yaml(tmp_path / "dvc.yaml")["stages"]
    assert (tmp_path / "dvc.lock").read_text() == "stages: [artifacts/pin/rl.json"
