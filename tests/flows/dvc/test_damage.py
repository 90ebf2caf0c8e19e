"""Damage to what DVC stores, on real DVC with two stages that take no time."""

import hashlib
import json
import os
import shutil
from itertools import product
from unittest.mock import patch

import pytest
from dvc.repo import Repo

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.workspace import Workspace
from nightschool.flows.dvc import integrity, remote
from nightschool.flows.dvc.plan import plan_stages
from nightschool.flows.dvc.reasons import why
from nightschool.flows.run import Run

STAGES = {
    "train": {
        "cmd": "echo train >> ran && mkdir model && seq $(cat size) > model/weights"
        " && echo tiny > model/config",
        "deps": ["size"],
        "outs": ["model"],
    },
    "score": {
        "cmd": "echo score >> ran && tac model/weights > answers && cksum answers > metric",
        "deps": ["model/weights"],
        "outs": ["answers"],
        "metrics": [{"metric": {"cache": False}}],
    },
}
OUTPUTS = ("model/weights", "model/config", "answers", "metric")


class Pipeline:
    def __init__(self, root, links, remote=None):
        self.root, self.workspace = root, Workspace(root)
        (root / ".dvc").mkdir(parents=True)
        config = f"[core]\nno_scm = true\nsite_cache_dir = {root}/.dvc/tmp/site\n"
        config += f"remote = r\n['remote \"r\"']\nurl = {remote}\n" if remote else ""
        (root / ".dvc/config").write_text(f"{config}[cache]\ntype = {links}\n")
        (root / "dvc.yaml").write_text(json.dumps({"stages": STAGES}))

    def run(self, size=500):
        """The stages whose commands ran, which must be those that the run reports."""
        (self.root / "size").write_text(str(size))
        (self.root / "ran").write_text("")
        run = Run(self.workspace, Settings())
        for stage in STAGES:
            run.step(stage)
        assert (self.root / "ran").read_text().split() == run.ran
        return run.ran

    def outputs(self):
        return {name: (self.root / name).read_bytes() for name in OUTPUTS}

    def delete_outputs(self):
        shutil.rmtree(self.root / "model")
        for name in ("answers", "metric"):
            (self.root / name).unlink()

    def stored(self, content, cache=None):
        md5 = hashlib.md5(content).hexdigest()
        return (cache or self.root / ".dvc/cache") / "files/md5" / md5[:2] / md5[2:]

    def why(self, stage):
        return why(plan_stages(self.workspace)[stage], self.workspace, {})


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """A run sets variables. Hashes are remembered at once, as those of older files are."""
    monkeypatch.setattr(integrity, "SETTLE_SECONDS", -1)
    with patch.dict(os.environ):
        yield


@pytest.fixture
def pipeline(request, tmp_path):
    pipeline = Pipeline(tmp_path / "w", getattr(request, "param", "hardlink"))
    assert pipeline.run() == ["train", "score"]
    return pipeline


def damaged_objects(cache):
    return [path for path in cache.glob("files/md5/*/*") if not integrity.is_intact(path)]


KINDS = {
    "object": ".dvc/cache/files/md5/*/*[!r]",
    "listing": ".dvc/cache/files/md5/*/*.dir",
    "entry": ".dvc/cache/runs/*/*/*",
    "weights": "model/weights",
    "metric": "metric",
    "lock": "dvc.lock",
    "memo": ".nightschool/dvc_hashes.json",
}
IN_CI = {
    ("object", "outputs deleted", "hardlink"),
    ("listing", "going back", "hardlink"),
    ("entry", "going back", "hardlink"),
    ("weights", "in place", "hardlink"),
    ("lock", "in place", "hardlink"),
}
MATRIX = [
    pytest.param(*case, marks=[pytest.mark.slow] * (case in IN_CI))
    for case in product(KINDS, ("in place", "outputs deleted", "going back"), ("hardlink", "copy"))
]


@pytest.mark.acceptance
@pytest.mark.parametrize(("kind", "when", "pipeline"), MATRIX, indirect=["pipeline"])
def test_damage_ends_in_the_same_bytes_or_a_clear_error(kind, when, pipeline, damage):
    expected, files = pipeline.outputs(), sorted(pipeline.root.glob(KINDS[kind]))
    assert files
    if when == "going back":
        pipeline.run(size=400)
    for file in files:
        damage(file)
    if when == "outputs deleted":
        shutil.rmtree(pipeline.root / "model")
        (pipeline.root / "answers").unlink()

    try:
        pipeline.run()
    except InputError as error:
        if kind != "lock" or "or delete it" not in str(error):
            raise
        (pipeline.root / "dvc.lock").unlink()
        assert pipeline.run() == []
    assert pipeline.outputs() == expected
    assert {plan.action for plan in plan_stages(pipeline.workspace).values()} == {"nothing"}


def cut(file):
    file.chmod(0o644)
    os.truncate(file, 10)
    file.chmod(0o444)


def test_a_cut_object_that_dvc_itself_restored_is_found(pipeline):
    expected = pipeline.outputs()
    pipeline.delete_outputs()
    cut(pipeline.stored(expected["model/weights"]))
    with Repo(str(pipeline.root)) as repo:
        repo.checkout()
    assert (pipeline.root / "model/weights").stat().st_size == 10

    reason = "model is not as the last run left it, and the cache has no intact copy"
    assert pipeline.why("train") == reason
    assert pipeline.run() == ["train"]
    assert pipeline.outputs() == expected


@pytest.mark.parametrize("pipeline", ["copy"], indirect=True)
def test_a_damaged_copy_is_replaced_by_the_intact_one_on_either_side(pipeline):
    expected = pipeline.outputs()
    cut(pipeline.stored(expected["model/weights"]))
    cut(pipeline.root / "answers")
    assert pipeline.run() == []
    assert pipeline.outputs() == expected
    assert pipeline.stored(expected["model/weights"]).read_bytes() == expected["model/weights"]


def test_after_the_cache_is_deleted_intact_outputs_are_stored_again(pipeline):
    expected = pipeline.outputs()
    shutil.rmtree(pipeline.root / ".dvc/cache")
    assert pipeline.why("train") == "will be stored in the cache again"
    assert pipeline.run() == []
    pipeline.delete_outputs()
    assert pipeline.run() == []

    shutil.rmtree(pipeline.root / ".dvc/cache")  # Even those that are about to be replaced.
    assert pipeline.run(size=400) == ["train", "score"]
    assert pipeline.run() == []
    assert pipeline.outputs() == expected


@pytest.mark.parametrize("pipeline", ["copy"], indirect=True)
def test_a_failed_stage_gets_its_outputs_back_though_the_cache_was_damaged(pipeline):
    expected = pipeline.outputs()
    cut(pipeline.stored(expected["model/weights"]))
    with pytest.raises(NightschoolError, match="Earlier outputs are intact"):
        pipeline.run(size="many")
    assert pipeline.outputs() == expected


def test_unchanged_files_are_not_read_again(pipeline, monkeypatch):
    pipeline.run()
    read, md5 = [], integrity._md5
    monkeypatch.setattr(integrity, "_md5", lambda path: read.append(path.name) or md5(path))
    assert pipeline.run() == []
    assert set(read) == {"size"}  # Each run writes it anew.


def rot(pipeline, file):
    """Flip a bit as a failing disk does, which leaves every time as it was."""
    memo = pipeline.workspace.state / "dvc_hashes.json"
    known, before = integrity.read_memo(memo), file.stat()
    file.chmod(0o644)
    file.write_bytes(b"0" + file.read_bytes()[1:])
    file.chmod(0o444)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    entry = {"path": str(file), "ctime": file.stat().st_ctime_ns}
    known[integrity._stamp(before)] = entry | {"md5": file.parent.name + file.name}
    integrity.write_memo(memo, known)


@pytest.mark.parametrize("run_cache", ["kept", "deleted"])
def test_rot_in_an_earlier_runs_object_never_becomes_an_output(run_cache, pipeline):
    expected = pipeline.outputs()
    pipeline.run(size=400)
    rot(pipeline, pipeline.stored(expected["model/weights"]))
    if run_cache == "deleted":  # The rerun's output then meets the object under the same hash.
        shutil.rmtree(pipeline.root / ".dvc/cache/runs")
    assert "train" in pipeline.run()
    assert pipeline.outputs() == expected


def test_a_damaged_object_or_entry_is_never_pushed(tmp_path):
    shared = tmp_path / "remote"
    pipeline = Pipeline(tmp_path / "w", "hardlink", shared)
    pipeline.run()
    rot(pipeline, pipeline.stored(pipeline.outputs()["model/weights"]))
    with pytest.raises(NightschoolError, match="Nothing was pushed"):
        remote.push(pipeline.workspace)
    assert not list(shared.glob("files/md5/*/*"))

    assert pipeline.run() == ["train"]
    entry = min(pipeline.root.glob(".dvc/cache/runs/*/*/*"))
    entry.write_text(entry.read_text().replace("path: ", "path: x"))
    remote.push(pipeline.workspace)
    assert pipeline.stored(pipeline.outputs()["model/weights"], shared).exists()
    assert not damaged_objects(shared)
    assert [each.name == entry.name for each in shared.glob("runs/*/*/*")] == [False]


@pytest.mark.acceptance
@pytest.mark.parametrize(
    "kind", [pytest.param("object", marks=pytest.mark.slow), "listing", "entry"]
)
def test_what_a_remote_holds_damaged_is_made_again(kind, damage, tmp_path, capsys):
    shared = tmp_path / "remote"
    first, second = (Pipeline(tmp_path / name, "hardlink", shared) for name in "ab")
    first.run()
    remote.push(first.workspace)
    for file in sorted(shared.glob(KINDS[kind].removeprefix(".dvc/cache/"))):
        damage(file)
    bad = damaged_objects(shared)
    second.run()
    assert second.outputs() == first.outputs()
    assert not damaged_objects(second.root / ".dvc/cache")
    if kind == "object":
        said = capsys.readouterr().err
        assert all(f"{path} on the DVC remote is damaged" in said for path in bad)


def test_a_merge_conflict_in_the_lock_is_named_and_its_cure_reruns_nothing(pipeline):
    lock = pipeline.root / "dvc.lock"
    ours = lock.read_text()
    lock.write_text(conflicted := f"<<<<<<< HEAD\n{ours}=======\n{ours}>>>>>>> theirs\n")
    with pytest.raises(
        InputError, match=r"dvc\.lock holds an unresolved merge conflict.*delete it"
    ):
        pipeline.run()
    assert lock.read_text() == conflicted
    lock.unlink()
    assert pipeline.run() == []
    assert lock.read_text() == ours


@pytest.mark.parametrize("end", ["", "5\n      md5: 57", "5\n      md5: f0"])
def test_a_lock_cut_within_a_hash_is_refused_and_reruns_nothing(end, pipeline):
    lock = pipeline.root / "dvc.lock"
    before, output, _ = lock.read_text().partition("path: model\n      hash: md")
    lock.write_text(before + output + end)
    with pytest.raises(InputError, match=r"dvc\.lock is damaged"):
        plan_stages(pipeline.workspace)
    lock.unlink()
    assert pipeline.run() == []


@pytest.mark.parametrize("shell", ["/usr/sbin/nologin", "/bin/true", "/no/such/shell"])
def test_stages_run_where_the_users_shell_runs_nothing(shell, tmp_path):
    os.environ["SHELL"] = shell
    assert Pipeline(tmp_path / "w", "copy").run() == ["train", "score"]
