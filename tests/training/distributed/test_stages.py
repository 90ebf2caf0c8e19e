"""The training stages on two ranks, from their settings to their outputs."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from nightschool.config.editing import edited
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.console import tally
from nightschool.core.errors import TransientError
from nightschool.core.records import read_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.tables import DIFFICULTY, PROBLEMS, problem_row, write_rows
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.models.io import load_model
from nightschool.stages import pin
from nightschool.stages.process import run_stage

TOOL = '''
def double(number: int) -> int:
    """Twice the number."""
    return 2 * number
'''


@pytest.fixture
def prepared(smoke, tmp_path):
    def prepared(name, problems, *changes):
        workspace = Workspace(shutil.copytree(smoke, tmp_path / name))
        (workspace.root / "tool.py").write_text(TOOL)
        workspace.output("curate")
        for split, rows in (("train", problems), ("dev", problems[:64])):
            write_rows(workspace.split(split), map(problem_row, rows), PROBLEMS)
        routes = [{"id": problem.id, "route": "learnable"} for problem in problems]
        write_rows(workspace.output("difficulty") / "difficulty.parquet", routes, DIFFICULTY)
        workspace.params.write_text(edited(workspace.params, changes))
        pin.run(workspace)
        return workspace

    return prepared


def on(processes, sharding="ddp", **others):
    training = {"processes": processes, "sharding": sharding}
    sizes = {"batch_size": 256, "micro_batch_size": 128}
    return RuntimeSettings(device="cpu", training=training, **sizes, **others)


def ranks():
    children = psutil.Process().children()
    return [child for child in children if "--multiprocessing-fork" in child.cmdline()]


@pytest.mark.acceptance
def test_rl_with_a_filter_learns_on_two_ranks_though_one_is_killed(
    prepared, even_sums, tiny, solution_probability, capsys
):
    problems, held_out = even_sums
    changes = "sft.enabled=false", "rl.steps=16", "rl.filter={low: 0.2, high: 0.8}"
    workspace, runtime = prepared("w", problems, *changes), on(2, checkpoint_minutes=0.0)
    for stage in ("sft", "prefer"):
        run_stage(workspace, stage, runtime)

    with ThreadPoolExecutor() as beside:
        stage = beside.submit(run_stage, workspace, "rl", runtime)
        while not (stage.done() or any(workspace.checkpoints("rl").glob("*/checkpoint-[2-9]?"))):
            time.sleep(0.02)
        max(ranks(), key=lambda rank: rank.pid).kill()
    with pytest.raises(TransientError, match=r"process \d ended with SIGKILL.*Run again to resume"):
        stage.result()
    assert not ranks()

    before = tally["generated"]
    run_stage(workspace, "rl", runtime)
    done = int(capsys.readouterr().err.partition("Resuming after step ")[2].split()[0])
    history = read_manifest(workspace.artifacts("rl"))["history"]
    assert [step["step"] for step in history] == list(range(1, 17))
    assert any(step["rollouts"] > 16 * 8 for step in history[done:])
    dev = len(problems[:64])
    assert tally["generated"] - before == sum(step["rollouts"] for step in history[done:]) + dev
    trained = load_model(stage_checkpoint(workspace, "rl"))
    start, end = (solution_probability(model, held_out) for model in (load_model(tiny), trained))
    assert end / start > 1.2


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("stages", "sharding", "changes"),
    [
        ("sft prefer distill", "fsdp", ["prefer.enabled=true"]),
        ("distill", "fsdp", ["distill.prune_width=0.5", "distill.rounding=Q4_0"]),
        ("distill", "ddp", ["distill.method=text", "sft.enabled=false"]),
        ("distill", "ddp", ["distill.method=on_policy", "prompt.tools={own: [tool.py:double]}"]),
    ],
)
def test_a_stage_writes_what_one_process_would(stages, sharding, changes, prepared, problems):
    def outputs(name, runtime):
        common = "rl.enabled=false", "merge.enabled=false", "distill.epochs=1"
        workspace = prepared(name, problems[:37], *common, "distill.max_tokens=24", *changes)
        for stage in ("synthesize", "sft", "prefer", "rl", "merge", "distill"):
            run_stage(workspace, stage, runtime if stage in stages.split() else on(1))
        return workspace

    alone, together = outputs("alone", on(1)), outputs("together", on(2, sharding))
    for stage in stages.split():
        ours, theirs = (read_manifest(each.artifacts(stage)) for each in (together, alone))
        losses = [[step["loss"] for step in each.pop("history")] for each in (ours, theirs)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-2)
        assert ours == theirs
        files = [
            {f.name: f.read_text() if f.suffix == ".json" else f.stat().st_size for f in folder}
            for folder in (each.model(stage).iterdir() for each in (together, alone))
        ]
        assert files[0] == files[1]
