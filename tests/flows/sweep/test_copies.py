"""The queue and the experiments' copies, on real DVC but without running a stage."""

import shutil
from contextlib import ExitStack

import pytest
from dvc.repo.experiments.utils import exp_refs
from dvc.scm import SCM

from nightschool.config.settings import parse_settings
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.flows.dvc import repo
from nightschool.flows.dvc.experiments import ExperimentQueue, sweep_repository
from nightschool.flows.dvc.template import template_folder
from nightschool.flows.garbage import find_garbage
from nightschool.flows.sweep.links import Links


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """On a machine with no git program, and no name for git's user."""
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    workspace = Workspace(tmp_path / "project" / "a workspace")
    workspace.root.mkdir(parents=True)
    shutil.copy(template_folder() / "dvc.yaml", workspace.root)
    workspace.params.write_text("seed: 0")
    repo.prepare(workspace)
    return workspace


def test_an_experiment_has_its_own_records_and_replaces_its_namesake(workspace, tmp_path):
    workspace.start_lock.write_text("the champion")
    assert sweep_repository(workspace) is None
    ExperimentQueue(workspace).put("left-by-a-kill", "seed: 9")
    (workspace.sweeps / ".git/index.lock").touch()

    for seed in (1, 2):
        queue = ExperimentQueue(workspace)
        queue.put("tried", f"seed: {seed}")
        with queue.take("tried", tmp_path / "copies") as experiment:
            copy = experiment.workspace
            assert copy.params.read_text() == f"seed: {seed}"
            assert (copy.start_lock.exists(), copy.samples) == (seed == 1, workspace.samples)
            with repo.repository(copy) as dvc:
                assert dvc.cache.local_cache_dir == str(workspace.root / ".dvc/cache")
            lock = "schema: '2.0'\nstages: {sft: {cmd: ours}, rl: {cmd: stale}}"
            (copy.root / "dvc.lock").write_text(lock)
            experiment.save(["sft"], "A message")
        assert not copy.root.exists()
        workspace.start_lock.unlink(missing_ok=True)

    with SCM(str(sweep_repository(workspace))) as git:
        (ref,) = exp_refs(git)
        files = git.get_fs(git.get_ref(str(ref)))
        assert (ref.name, files.read_text("/params.yaml")) == ("tried", "seed: 2")
        assert "ours" in files.read_text("/dvc.lock")
        assert "stale" not in files.read_text("/dvc.lock")
    assert workspace.params.read_text() == "seed: 0"
    assert not (workspace.root / ".git").exists()


def test_a_damaged_record_of_sweeps_is_explained(workspace):
    ExperimentQueue(workspace)
    shutil.rmtree(workspace.sweeps / ".git/objects")
    (workspace.sweeps / ".git/HEAD").write_text("")
    with pytest.raises(InputError, match=r"Delete .*sweeps"):
        ExperimentQueue(workspace)


def test_a_copy_finds_every_input_and_cannot_write_over_an_output(workspace):
    root = workspace.root
    with (root / "dvc.yaml").open("a") as graph:
        graph.write("  make: {cmd: make, outs: [data/made.csv]}\n")
    inputs = ["data/own.csv", "models/base/weights", "grade.py", "../../shared/more.csv"]
    outputs = ["data/made.csv", "artifacts/sft/model", "logs/sft.log", "models.lock", ".gitignore"]
    for name in inputs + outputs:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    settings = parse_settings({"data": {"sources": ["../../shared"]}}, "")

    queue, links = ExperimentQueue(workspace), Links(workspace)
    queue.put("tried", "seed: 1")
    with ExitStack() as stack:
        parent = links.parent(workspace.scratch() / "sweep", [settings])
        copy = stack.enter_context(queue.take("tried", parent)).workspace
        links.fill(copy)
        assert [(copy.root / name).read_text() for name in inputs] == inputs
        for name in outputs:
            (copy.root / name).parent.mkdir(parents=True, exist_ok=True)
            (copy.root / name).write_text("the copy's")
        stack.pop_all()  # As after a kill.

    next(find_garbage(workspace, settings, registry=None)).remove()
    assert not copy.params.exists()
    assert [(root / name).read_text() for name in inputs + outputs] == inputs + outputs
