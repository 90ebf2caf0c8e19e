"""Stages that are forked from one process, which has imported their libraries."""

import os
import signal
import sys

import pytest

from nightschool.core.workspace import Workspace
from nightschool.flows.dvc.repo import StageFailedError, reproduce
from nightschool.flows.fork_client import fork_server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="stages are forked only on Linux")


@pytest.fixture
def workspace(new, monkeypatch):
    for name in ("PATH", "NIGHTSCHOOL_IN_A_RUN"):  # `reproduce` sets these.
        monkeypatch.setenv(name, os.environ.get(name, ""))
    return Workspace(new.root)


def test_dvc_has_the_server_run_a_stage_unless_its_command_is_the_users(workspace, monkeypatch):
    with fork_server([]) as server:
        forked, run = [], server.run
        monkeypatch.setattr(
            server, "run", lambda *request: forked.append(request[0]) or run(*request)
        )
        reproduce(workspace, "pin", server=server)
        graph = workspace.root / "dvc.yaml"
        graph.write_text(
            graph.read_text().replace("nightschool-stage ingest", "nice nightschool-stage ingest")
        )
        reproduce(workspace, "ingest", server=server)
    assert forked == ["pin"]
    assert (workspace.artifacts("ingest") / "problems.parquet").is_file()


def test_a_failed_stage_gives_its_status_and_the_server_goes_on(workspace):
    with fork_server([]) as server:
        workspace.params.write_text(f"{(good := workspace.params.read_text())}\nnonsense: 1")
        with pytest.raises(StageFailedError, match="exited with 2"):
            reproduce(workspace, "pin", server=server)
        workspace.params.write_text(good)
        assert server.run("pin", str(workspace.root), {}) == 0


def test_when_the_imports_fail_stages_start_in_the_ordinary_way(workspace, tmp_path, monkeypatch):
    (tmp_path / "great_expectations.py").write_text("raise RuntimeError('broken')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with fork_server(["great-expectations"]) as server:
        reproduce(workspace, "pin", server=server)
        assert not server.is_ready()
    assert workspace.pin("sft").is_file()


def test_a_library_is_silent_as_it_loads_and_can_warn_afterwards(
    workspace, tmp_path, monkeypatch, capfd
):
    (tmp_path / "great_expectations.py").write_text(
        "import atexit, sys\n"
        "print('loading', file=sys.stderr)\n"
        "atexit.register(print, 'a warning', file=sys.stderr)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with fork_server(["great-expectations"]) as server:
        assert server.is_ready()
        assert server.run("pin", str(workspace.root), {}) == 0
    assert "a warning" in workspace.log("pin").read_text()
    assert "loading" not in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.xdist_group("finished")
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM)],
    ids=["Ctrl-C", "kill", "timeout"],
)
def test_a_signal_stops_a_forked_stage_and_leaves_no_process(send, number, finished):
    finished.set("sft.epochs=500", "runtime.checkpoint_minutes=0")
    running = finished.start("nightschool", "run")
    finished.wait_until(lambda: any(finished.root.glob(".nightschool/checkpoints/sft/*/*")))
    send(running.pid, number)
    stderr = running.communicate()[1]
    assert (running.returncode, "Traceback" in stderr) == (130, False), stderr
    finished.wait_until(lambda: not finished.processes())
    assert (finished.root / "artifacts/sft/model/model.safetensors").is_file()


@pytest.mark.slow
@pytest.mark.xdist_group("finished")
def test_disabled_stages_and_cached_samples_need_no_torch(finished, tmp_path):
    (tmp_path / "torch.py").write_text(
        f"open({str(tmp_path / 'imported')!r}, 'w'); raise ImportError"
    )
    finished.set("quantize.enabled=false")
    finished.run()  # Distill's model is now the final one, and is timed once.
    finished.environment["PYTHONPATH"] = str(tmp_path)
    done = finished.run("difficulty", "quantize", "evaluate", "--force")
    assert {"difficulty", "quantize", "evaluate@rl"} < set(done["ran"])
    assert not (tmp_path / "imported").exists()
