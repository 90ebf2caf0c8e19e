"""Comparing runs with DVC's own commands."""

import json
from dataclasses import replace

import pytest

from nightschool.config.settings import read_settings
from nightschool.core.workspace import Workspace
from nightschool.flows.garbage import find_garbage


def test_an_experiments_copy_shares_what_must_outlive_it(tmp_path, monkeypatch):
    origin, copy = Workspace(tmp_path), Workspace(tmp_path / ".dvc/tmp/exps/standalone/tmp1")
    unrelated = Workspace(tmp_path / "another")
    for workspace in (origin, copy, unrelated):
        workspace.root.mkdir(parents=True, exist_ok=True)
        workspace.params.write_text("seed: 0")
        (workspace.root / "dvc.yaml").touch()
    monkeypatch.setenv("DVC_ROOT", str(origin.root))
    for workspace in (origin, unrelated):
        monkeypatch.chdir(workspace.root)
        assert Workspace.find() == workspace
    monkeypatch.chdir(copy.root)
    found = Workspace.find()
    assert found == replace(copy, origin=origin.root)
    assert (found.samples, found.checkpoints("rl")) == (origin.samples, origin.checkpoints("rl"))
    assert found.artifacts("rl") == copy.artifacts("rl")

    # With other settings it would delete the origin's checkpoints, and another experiment's.
    copy.params.write_text("seed: 1")
    first = found.checkpoints("rl")
    copy.params.write_text("seed: 2")
    assert first != found.checkpoints("rl")
    assert first.is_relative_to(origin.state)
    assert not first.is_relative_to(origin.checkpoints("rl"))

    first.mkdir(parents=True)
    (first / "weights").write_text("left by a kill")
    next(find_garbage(origin, read_settings(origin.params), registry=None)).remove()
    assert not origin.experiments.exists()


@pytest.fixture
def committed(finished):
    for who in ("AUTHOR", "COMMITTER"):
        finished.environment |= {f"GIT_{who}_NAME": "A", f"GIT_{who}_EMAIL": "a@example.com"}
    finished("git", "init")
    assert finished.run()["ran"] == []  # It tells DVC that git is there now.
    finished("git", "add", ".")
    finished("git", "commit", "--message", "First run")
    return finished


def ran(output):
    return [line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage")]


@pytest.mark.acceptance
def test_experiments_are_run_compared_and_plotted(committed):
    shell, before = committed, committed.metrics()
    changed = ["dvc", "exp", "run", "-S", "quantize.scheme=W4A16"]
    output = shell(*changed, "--temp", "--name", "four").stdout
    assert sorted(ran(output)) == ["evaluate@quantize", "pin", "quantize", "report", "search"]
    assert shell("git", "status", "--short").stdout == ""

    diff = json.loads(shell("dvc", "metrics", "diff", "HEAD", "four", "--json").stdout)
    changes = diff["reports/metrics.json"]
    assert changes["models.quantize.bytes"]["diff"] < 0
    assert not [name for name in changes if ".sft." in name]

    for command, revisions in ((["show"], 1), (["diff", "HEAD", "four"], 2)):
        plots = json.loads(shell("dvc", "plots", *command, "--json").stdout)
        for title in ("Accuracy by stage", "Accuracy against tokens", "Accuracy against size"):
            (plot,) = next(each for name, each in plots["data"].items() if name.endswith(title))
            assert len(plot["content"]["data"]["values"]) == revisions * len(before)

    assert ran(shell(*changed).stdout) == ["pin"]
    assert shell.metrics()["quantize"]["bytes"] == changes["models.quantize.bytes"]["new"]
    # The samples that the copy drew, and the speed that it measured, are in this workspace's cache.
    again = shell.run("evaluate@quantize", "--force")
    assert again["samples"]["evaluate@quantize"]["generated"] == 0
    assert "stale" not in shell.status()
    shell("dvc", "plots", "show")
    assert "dvc_plots" not in shell("git", "status", "--short").stdout
