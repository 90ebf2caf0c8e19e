"""Seeded damage to each kind of file that a workspace stores, and the night that follows."""

import hashlib
import json
import os
import shutil
from contextlib import nullcontext
from unittest.mock import patch

import pytest

from nightschool.config.settings import read_settings
from nightschool.config.yaml import read_yaml
from nightschool.core.errors import InputError
from nightschool.core.workspace import IN_A_RUN, Workspace
from nightschool.flows import run
from nightschool.flows.dvc.recovery import recover
from nightschool.flows.fork_client import fork_server
from nightschool.release.gate.candidate import Candidate
from nightschool.release.promote import decide
from nightschool.release.registry.registry import Registry, open_store

MODEL = "artifacts/quantize/model"
SHIPPED = ("model.safetensors", "model.gguf", "config.json", "tokenizer_config.json")


def stored(shell, md5):
    return shell.root / ".dvc/cache/files/md5" / md5[:2] / md5[2:]


def objects(shell):
    """Those of the released model, which is about to be restored from them."""
    contents = [(shell.root / MODEL / name).read_bytes() for name in SHIPPED[:2]]
    shutil.rmtree(shell.root / MODEL)
    return [stored(shell, hashlib.md5(content).hexdigest()) for content in contents]


def listings(shell):
    """That of a folder to be restored, and that of one which is intact."""
    stages = read_yaml(shell.root / "dvc.lock")["stages"]
    shutil.rmtree(shell.root / "artifacts/merge")
    return [stored(shell, stages[name]["outs"][0]["md5"]) for name in ("merge", "sft")]


def run_cache_entries(shell):
    (shell.root / "dvc.lock").unlink()
    entries = shell.root.glob(".dvc/cache/runs/*/*/*")
    return [each for each in entries if read_yaml(each)["cmd"].endswith(" quantize")]


def samples(shell):
    for stage in ("synthesize", "evaluate@quantize"):
        shell.forget(stage)
    return sorted(shell.root.glob(".nightschool/samples/*.*"))


def checkpoints(shell):
    """The stage leaves its last checkpoint, as if the run had been killed just after."""
    shell.set("runtime.checkpoint_minutes=0")
    shell("env", f"{IN_A_RUN}=1", "nightschool-stage", "sft")
    shell.forget("sft")
    return list(shell.root.glob(".nightschool/checkpoints/sft/*/*/model.safetensors"))


def matching(*patterns):
    return lambda shell: sorted(file for each in patterns for file in shell.root.glob(each))


KINDS = {
    "objects": objects,
    "listings": listings,
    "run cache": run_cache_entries,
    "outputs": matching(f"{MODEL}/*", "artifacts/curate/*.parquet", "reports/*.*"),
    "manifests": matching("artifacts/**/manifest.json", "artifacts/**/reference.json"),
    "pins": matching("artifacts/pin/*"),
    "dvc.lock": matching("dvc.lock"),
    "locks and notes": matching(".dvc/tmp/*lock", ".nightschool/*.*", ".nightschool/[ot]*/*.json"),
    "samples": samples,
    "checkpoints": checkpoints,
}


@pytest.fixture(scope="module")
def server():
    with patch.dict(os.environ, HF_HUB_OFFLINE="1"), fork_server({"torch", "trl"}) as server:
        yield server


@pytest.fixture
def night(server, monkeypatch):
    """A night's training and gate, without the wait for Prefect and for each run's imports."""
    monkeypatch.setattr(run, "run_flow", lambda _, graph, step: list(map(step, graph)))
    monkeypatch.setattr(run, "fork_server", lambda _: nullcontext(server))

    def night(workspace):
        recover(workspace)
        training = run.Run(workspace, settings := read_settings(workspace.params))
        training.pin()
        training.up_to([])
        registry = Registry(open_store(settings.release.store, workspace.root))
        return decide(Candidate(workspace, settings, workspace.params.read_bytes()), registry)

    with patch.dict(os.environ):
        yield night


def assert_released_as_first_made(shell, first_run):
    (release,) = shell.root.glob("releases/2*")
    for name in SHIPPED:
        assert (release / name).read_bytes() == (first_run / MODEL / name).read_bytes(), name
    first = json.loads((first_run / "reports/metrics.json").read_text())["models"]
    for model, scores in shell.metrics().items():
        assert scores["accuracy"] == first[model]["accuracy"]


@pytest.mark.acceptance
@pytest.mark.xdist_group("damage")
@pytest.mark.parametrize("kind", KINDS)
def test_the_release_is_the_right_one_or_there_is_none(kind, damage, finished, night, first_run):
    files = [file for file in KINDS[kind](finished) if file.stat().st_size]
    assert files
    for file in files:
        damage(file)

    try:
        outcome = night(Workspace(finished.root))
    except InputError as error:
        if kind != "dvc.lock" or "or delete it" not in str(error):
            raise
        assert not (finished.root / "releases/champion.json").exists()
        (finished.root / "dvc.lock").unlink()
        outcome = night(Workspace(finished.root))
    assert outcome.decision == "promoted"
    assert kind != "checkpoints" or "is damaged" in (finished.root / "logs/sft.log").read_text()
    assert_released_as_first_made(finished, first_run)


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["truncate"], indirect=True)
def test_a_real_night_after_several_kinds_at_once(damage, finished, first_run):
    for kind in ("manifests", "samples", "objects"):
        for file in KINDS[kind](finished):
            damage(file)
    night = finished("nightschool", "nightly", "--once", "--json")
    assert json.loads(night.stdout)["decision"] == "promoted"
    assert night.stderr.count("was damaged, and is dropped from DVC's cache") == 2
    assert_released_as_first_made(finished, first_run)


@pytest.mark.acceptance
def test_deleting_the_cache_retrains_nothing(finished):
    shutil.rmtree(finished.root / ".dvc/cache")
    assert finished.status() == {}
    assert finished.run()["ran"] == []
    for folder in ("artifacts", "reports"):
        shutil.rmtree(finished.root / folder)
    assert finished.run()["ran"] == []


@pytest.mark.acceptance
def test_prefects_damaged_history_is_set_aside(new):
    del new.environment["PREFECT_HOME"]
    new.append("dvc.yaml", "  mine: {cmd: echo 1 > mine.txt, outs: [mine.txt]}\n")
    new.run("mine")
    database = new.root / ".nightschool/prefect/prefect.db"
    for journal in database.parent.glob("prefect.db-*"):
        journal.unlink()
    os.truncate(database, database.stat().st_size // 2)
    assert "history is damaged" in new("nightschool", "run", "mine", "--force").stderr
    assert database.with_name("damaged.db").exists()


@pytest.mark.xdist_group("finished")
def test_show_names_the_cure_for_a_damaged_output(finished):
    (table := finished.root / "artifacts/curate/train.parquet").chmod(0o644)
    os.truncate(table, 100)
    assert "`nightschool run curate`" in finished("nightschool", "show", "curate", status=2).stderr
