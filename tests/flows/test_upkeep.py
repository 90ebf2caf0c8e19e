"""`gc` and `doctor`."""

import json
import shutil
import socket

import pytest

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import read_settings
from nightschool.core.workspace import Workspace
from nightschool.flows.checks.footprint import footprint, parameter_count
from nightschool.flows.checks.machine import DoubtError, check_memory
from nightschool.models.io import load_model


@pytest.mark.slow
@pytest.mark.xdist_group("finished")
def test_gc_frees_earlier_runs_and_nothing_else(finished):
    def stored():
        kept_in = (".dvc/cache", ".nightschool/samples", "artifacts")
        return {p for folder in kept_in for p in (finished.root / folder).rglob("*") if p.is_file()}

    for version in ("old", "new"):
        (finished.root / "mine.txt").unlink(missing_ok=True)
        finished.append("mine.txt", version)
        finished("dvc", "add", "mine.txt")
    finished.set("quantize.enabled=false")
    finished("dvc", "repro")
    before = stored()
    planned = finished("nightschool", "gc", "--dry-run").stdout
    assert "earlier runs" in planned
    assert stored() == before

    assert finished("nightschool", "gc").stdout == planned.replace("Would free", "Freed")
    gone = before - stored()
    assert len([path for path in gone if "runs" in path.parts]) == 3
    assert len([path for path in gone if path.suffix == ".sqlite"]) >= 1
    assert b"old" in [path.read_bytes() for path in stored() if "cache" in path.parts]
    shutil.rmtree(finished.root / "artifacts")
    assert finished.run()["ran"] == []
    finished.set("quantize.enabled=true")
    assert list(finished.status()["stale"]) == ["quantize", "evaluate@quantize"]


def test_doctor_names_what_is_wrong_and_goes_on(new):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = "http://{}:{}/v1".format(*deaf.getsockname())
        new.set("synthesize.teacher={model: big}", f"runtime.endpoint.url={url}")
        lines = new("nightschool", "doctor", status=1).stdout.splitlines()
    verdicts = {line.split()[1]: line.split()[0] for line in lines if not line.startswith(" ")}
    assert verdicts == {
        **dict.fromkeys(["inputs", "device", "memory", "disk", "store"], "ok"),
        "endpoint": "failed",
    }


def test_the_estimate_of_memory_follows_the_recipe(smoke, tiny):
    count = parameter_count(json.loads(tiny.file("config.json").read_text()))
    assert count == pytest.approx(load_model(tiny).num_parameters(), rel=0.01)
    workspace = Workspace(smoke)
    settings = read_settings(workspace.params)
    assert "distill needs" in check_memory(workspace, settings, 20 * count, bytes_per_weight=4)
    with pytest.raises(DoubtError, match=r"Set distill\.lora"):
        check_memory(workspace, settings, 19 * count, bytes_per_weight=4)


@pytest.mark.parametrize(
    ("training", "on_a_gpu", "on_a_cpu"),
    [
        ({"processes": 1, "sharding": "fsdp"}, 16, 16),
        ({"processes": 2, "sharding": "ddp"}, 16, 32),
        ({"processes": 2, "sharding": "fsdp"}, 8, 16),
        ({"processes": 8, "sharding": "fsdp"}, 4, 32),
    ],
)
def test_the_estimate_of_memory_follows_the_ranks(smoke, tiny, training, on_a_gpu, on_a_cpu):
    count, workspace = parameter_count(tiny.config()), Workspace(smoke)
    runtime = RuntimeSettings(training=training)
    settings = read_settings(workspace.params).model_copy(update={"runtime": runtime})
    needs = [footprint(workspace, settings, bytes_per_weight=n).memory["sft"] for n in (2, 4)]
    assert needs == [on_a_gpu * count, on_a_cpu * count]
