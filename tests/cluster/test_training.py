"""Ranks placed by Ray Train, one on each of two nodes."""

import os
import signal
from pathlib import Path

import psutil
import pytest
import torch

from nightschool.config.runtime import ParallelSettings, RuntimeSettings
from nightschool.config.stages.training import SftSettings
from nightschool.core.console import say
from nightschool.core.errors import InputError, TransientError
from nightschool.core.workspace import Workspace
from nightschool.examples.sums import digit_sums
from nightschool.flows.guardian import is_alive
from nightschool.models.io import load_model
from nightschool.training.distributed.launch import on_ranks
from nightschool.training.distributed.ranks import barrier, map_over_ranks, rank
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.examples import encode

pytestmark = [pytest.mark.acceptance, pytest.mark.xdist_group("cluster-training")]


@pytest.fixture
def two(on_cluster):
    def two(processes=2, **cluster):
        training = ParallelSettings(processes=processes)
        return on_cluster(**cluster).model_copy(update={"training": training})

    return two


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path)


def test_sft_on_two_nodes_gives_the_weights_of_one_process(two, workspace, tiny, chat, capsys):
    traces = [
        {"question": p.question, "response": p.solution} for p in digit_sums(pretraining=False)[:23]
    ]
    examples = [encode(trace, chat) for trace in traces]

    def weights(model):
        return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])

    def sft(runtime, checkpoints=None):
        model, settings = load_model(tiny), SftSettings(learning_rate=1e-4, batch_size=9)
        history = fine_tune(model, chat, examples, settings, runtime, 0, checkpoints=checkpoints)
        return weights(model), [step["grad_norm"] for step in history]

    def work():
        import ray

        say("Starting.")
        nodes = map_over_ranks(lambda _: [ray.get_runtime_context().get_node_id()], [])
        return nodes, *sft(runtime, Checkpoints(workspace.root / "saved", seconds=0))

    runtime = two()
    nodes, together, norms = on_ranks(work, workspace, runtime)
    alone, norms_alone = sft(RuntimeSettings(device="cpu"))
    assert len(set(nodes)) == 2
    assert norms == pytest.approx(norms_alone, rel=1e-3)
    assert (together - alone).norm() < 0.01 * (alone - weights(load_model(tiny))).norm()
    assert Checkpoints(workspace.root / "saved", 0).newest().name == "checkpoint-5"
    assert capsys.readouterr().err.splitlines().count("  Starting.") == 1


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [("error", InputError, r"^Only the second"), ("kill", TransientError, "Run again to resume")],
)
def test_a_fault_in_one_rank_is_reported_and_ends_the_other(fault, kind, message, two, workspace):
    def work():
        (workspace.root / f"{os.getpid()}.pid").touch()
        barrier()
        if rank() == 1 and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if rank() == 1:
            raise InputError("Only the second rank minds.")
        barrier()

    with pytest.raises(kind, match=message):
        on_ranks(work, workspace, two())
    pids = {int(file.stem) for file in workspace.root.glob("*.pid")}
    left = [process for process in psutil.process_iter() if process.pid in pids]
    psutil.wait_procs(left, timeout=120)
    assert len(pids) == 2
    assert not any(map(is_alive, left))


def test_more_ranks_than_the_cluster_holds_are_refused(two, workspace):
    with pytest.raises(InputError, match=r"processes is 3.*room for 2"):
        on_ranks(rank, workspace, two(processes=3))


def test_a_workspace_that_the_nodes_cannot_see_is_refused(two, workspace):
    """To each process, this path is its own working folder."""
    with pytest.raises(InputError, match="Mount it at the same path"):
        on_ranks(rank, Workspace(Path("/proc/self/cwd")), two())


def test_a_cluster_that_stays_busy_is_not_waited_for(two, workspace):
    import ray

    from nightschool.cluster.nodes import survey

    survey(two())
    held = ray.util.placement_group([{"CPU": 1}])
    held.wait(60)
    try:
        with pytest.raises(TransientError, match="no room for 2 training processes within 10 s"):
            on_ranks(rank, workspace, two(timeout=10.0))
    finally:
        ray.util.remove_placement_group(held)
