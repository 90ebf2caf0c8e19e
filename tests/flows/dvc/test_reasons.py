"""The reasons that `status` gives, from the real pins of a smoke workspace."""

import json
import os
import shutil

import pytest

from nightschool.config.editing import edited
from nightschool.config.settings import read_settings
from nightschool.core.records import write_manifest
from nightschool.core.stages import STAGES
from nightschool.core.workspace import Workspace
from nightschool.flows.dvc.plan import StagePlan
from nightschool.flows.dvc.reasons import why
from nightschool.pins.pins import current_pins
from nightschool.pins.settings import spelt_out


@pytest.fixture
def workspace(smoke, tmp_path):
    return Workspace(shutil.copytree(smoke, tmp_path / "w"))


@pytest.fixture
def llama_server(tmp_path, monkeypatch):
    """A file of that name alone on the PATH. Nothing runs it."""
    (program := tmp_path / "llama-server").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return program


def reason_after_run(workspace, stage):
    """Note the stage's pin as its run would. Gives a function from new settings to the reason."""

    def pins():
        return current_pins(workspace, read_settings(workspace.params))

    pin = spelt_out(STAGES[stage], json.loads(pins()[workspace.pin(stage)]))
    write_manifest(workspace.output(stage), {}, pin=pin)

    def reason(*changes):
        workspace.params.write_text(edited(workspace.params, changes))
        changed = [os.path.relpath(workspace.pin(stage), workspace.root)]
        return why(StagePlan(stage, "run", changed), workspace, pins())

    return reason


def test_llama_server_is_blamed_only_when_it_is_gone(workspace, llama_server):
    reason = reason_after_run(workspace, "evaluate@quantize")
    assert reason("quantize.gguf=null") == "quantize.gguf is off"
    llama_server.unlink()
    assert reason("quantize.gguf=Q8_0") == "llama-server is no longer on the PATH"


def test_a_file_is_said_to_be_gone_only_when_it_is(workspace):
    raw = workspace.root / "data/raw"
    (raw / "more.csv").write_text("question,answer\nOne?,1\n")
    shutil.copytree(raw, workspace.root / "other")
    reason = reason_after_run(workspace, "ingest")
    assert reason("data.sources=[other]") == "data.sources changed"
    (raw / "more.csv").rename(raw / "most.csv")
    assert (
        reason("data.sources=[data/raw]") == "data/raw/more.csv is gone; data/raw/most.csv is new"
    )


def test_a_damaged_manifest_still_gives_a_reason(workspace):
    reason = reason_after_run(workspace, "sft")
    write_manifest(workspace.output("sft"), {}, pin={"enaBled": True})
    assert reason("sft.epochs=9") == "its pin changed"
