"""Nights that go on from the champion, through the real command."""

import json

import pytest
from safetensors.numpy import load_file

from nightschool.core.records import read_manifest
from nightschool.data.tables import read_rows


def counts(shell, stage):
    return read_manifest(shell.root / "artifacts" / stage)["counts"]


def add(shell, name, rows):
    lines = (json.dumps({"question": r["question"], "answer": r["answer"]}) + "\n" for r in rows)
    shell.append(f"{name}.jsonl", "".join(lines))


def moved_by(shell, stage, release, role):
    """The distance of the stage's weights from those that the release kept."""
    folders = f"artifacts/{stage}/model", f"releases/{release}/start/{role}"
    now, then = (load_file(shell.root / folder / "model.safetensors") for folder in folders)
    return sum(abs(now[name] - then[name]).sum() for name in now)


@pytest.mark.acceptance
def test_a_night_goes_on_from_the_champion(finished):
    shell, artifacts = finished, finished.root / "artifacts"
    shell.set("model.start=champion", "release.gate.margin=0.3")
    assert shell.night()["decision"] == "promoted"
    cold = {stage: counts(shell, stage) for stage in ("sft", "rl", "distill")}
    base, first = shell.metrics()["base"], next((shell.root / "releases").glob("2*")).name

    moved = read_rows(artifacts / "curate/train.parquet")[:3]
    add(shell, "moved", moved)
    add(shell, "new", ({"question": f"0 + 0 + 0 + {n}", "answer": str(n)} for n in range(4)))
    roles = "{path: moved.jsonl, role: test}, {path: new.jsonl, role: train}"
    # A smaller model is promoted unless it is clearly worse, as so short a cold start would be.
    shell.set(f"data.sources=[data/raw, {roles}]", "quantize.scheme=W4A16", "quantize.method=rtn")
    assert shell.night()["decision"] == "promoted"

    assert 0 < counts(shell, "sft")["traces"] < 0.2 * cold["sft"]["traces"]
    assert 0 < counts(shell, "distill")["traces"] < 0.2 * cold["distill"]["traces"]
    assert counts(shell, "rl")["steps"] < 0.2 * cold["rl"]["steps"]
    student = counts(shell, "distill")
    assert (student["layers"], student["layers_dropped"]) == (cold["distill"]["layers"], 0)
    assert read_manifest(artifacts / "curate")["dropped"]["trained on"] == len(moved)
    scores = shell.metrics()
    assert (scores["base"]["n"], scores["base"]["accuracy"]) == (base["n"], base["accuracy"])
    assert scores["quantize"]["gain_ci95"][0] > 0
    assert f"went on from the release {first}" in (artifacts / "report/README.md").read_text()

    quiet = shell("nightschool", "nightly", "--once", "--json")
    assert json.loads(quiet.stdout)["decision"] == "unchanged"
    assert "sft:" not in quiet.stderr
    assert shell.status() == {}
    shell.set("model.warm_rate=1")
    assert shell.status()["stale"]["sft"] == "model.warm_rate changed from 0.1 to 1.0"
    gentle = moved_by(shell, "sft", first, "policy"), moved_by(shell, "distill", first, "student")
    shell.run("distill")
    rough = moved_by(shell, "sft", first, "policy"), moved_by(shell, "distill", first, "student")
    assert all(0 < 3 * less < more for less, more in zip(gentle, rough, strict=True))

    # No answer fits in one token, so neither stage has anything to learn from.
    shell.set("prefer.enabled=true", "prefer.max_tokens=1", "rl.max_tokens=1")
    shell.run()
    assert (counts(shell, "prefer")["pairs"], counts(shell, "rl")["kept_step"]) == (0, 0)
    assert shell.metrics()["rl"]["accuracy"] == shell.metrics()["sft"]["accuracy"]
    shell.set("model.start=base")
    assert shell.status()["stale"]["curate"] == "there is no champion to go on from"
