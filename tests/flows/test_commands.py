import os
import shutil
import signal
import time

import pytest

from nightschool.core.stages import STAGES
from nightschool.flows.dvc.migration import FORMAT

OWN_STAGES = """
  count:
    cmd: wc -c < artifacts/ingest/problems.parquet > count.txt && echo noise
    deps: [artifacts/ingest/problems.parquet]
    params: [seed]
    outs: [count.txt]
  wait:
    cmd: touch started && while [ ! -e go ]; do sleep 0.1; done && exit 7
    outs: [never.txt]
"""
SLOW_STAGE = """
  slow:
    cmd: touch started && while [ ! -e go ]; do sleep 0.1; done && echo 1 | tee out.txt score.json
    outs: [out.txt]
    metrics: [score.json: {cache: false}]
"""
PIN_WITH_INPUT = "always_changed: true\n    deps: [made.csv]"


def test_init_replaces_nothing_and_works_within_git(empty):
    empty("git", "init", "--quiet")
    empty.append(".gitignore", "mine")
    empty("nightschool", "init")
    assert (empty.root / "data/raw/test.jsonl").exists()
    assert not (empty.root / ".dvc/config.local").exists()
    ignored = ["mine", "artifacts/sft", ".dvc/cache/a", ".nightschool/a"]
    assert empty("git", "check-ignore", *ignored, "params.yaml").stdout.split() == ignored

    empty.set("seed=5")
    assert "already there" in empty("nightschool", "init", "--recipe", "gsm8k", status=2).stderr
    assert "seed: 5" in (empty.root / "params.yaml").read_text()


def test_a_workspace_that_git_ignores_works(new):
    new("git", "init", "--quiet", "..")
    new.append("../.gitignore", "*\n")
    assert list(new.status()["stale"]) == ["ingest"]
    assert "Running stage 'ingest'" in new("dvc", "repro", "ingest").stdout


@pytest.mark.parametrize("command", ["run", "status", "set seed=1", "show sft", "ask what"])
def test_a_command_outside_a_workspace_says_how_to_make_one(command, empty):
    assert "nightschool init" in empty("nightschool", *command.split(), status=2).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run quantise", "Did you mean quantize?"),
        ("run --force", "stages that you name"),
        ("run --keep sft", "no outputs to keep"),
        ("show sft", "nightschool run sft"),
        ("ask what", "No model has been trained"),
        ("ask what --model rl", "no rl model yet"),
        ("set rl.stps=3", "Did you mean steps?"),
        ("nightly --json", "goes with --once"),
        ("rollback", "no release yet"),
        ("pull 1 here", "has no release 1"),
        ("releases --store ftp://models", "Name a folder"),
        (
            "init other --recipe none",
            "quickstart, 24gb, agent, calculator, gsm8k, intents, long-rl",
        ),
    ],
)
def test_a_wrong_command_says_what_to_do(command, message, new):
    before = (new.root / "params.yaml").read_text()
    assert message in new("nightschool", *command.split(), status=2).stderr
    assert (new.root / "params.yaml").read_text() == before


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.sources=[missing.jsonl]", "missing.jsonl"),
        ("model.name=./missing", "neither a folder"),
        ("distill.student=no/such", "cannot be reached"),
    ],
)
def test_bad_input_stops_a_run_before_any_stage(setting, message, new):
    new.set(setting)
    assert message in new("nightschool", "run", status=2).stderr
    assert not (new.root / "artifacts/ingest").exists()


def test_a_newer_format_is_refused_by_name(new):
    graph = new.root / "dvc.yaml"
    graph.write_text(graph.read_text().replace(f"format: {FORMAT}", "format: 99"))
    assert "dvc.yaml is in format 99" in new("nightschool", "run", status=2).stderr


def test_a_broken_graph_is_bad_input(new):
    new.append("dvc.yaml", "  mine:\n    command: true\n")
    assert "dvc.yaml" in new("nightschool", "status", status=2).stderr


@pytest.mark.slow
def test_a_users_own_stage_is_run_and_cached_like_any_other(new):
    new.append("dvc.yaml", OWN_STAGES)
    assert new.status()["waiting"]["count"] == "after ingest"
    assert new.run("count")["ran"] == ["ingest", "count"]
    new.set("seed=1")
    assert new.status()["stale"]["count"] == "params.yaml changed"
    new("dvc", "repro", "count")
    new.set("seed=0")
    assert "count" not in new.status()["stale"]
    assert new.run("count") == {"ran": [], "cached": ["ingest", "count"], "samples": {}}


@pytest.mark.slow
def test_during_a_run_status_works_and_a_second_run_is_refused(new):
    new.append("dvc.yaml", OWN_STAGES)
    running = new.start("nightschool", "run", "wait")
    try:
        while not (new.root / "started").exists():
            assert running.poll() is None
            time.sleep(0.1)
        pin = (new.root / "artifacts/pin/sft.json").read_text()
        new.set("sft.epochs=9")
        assert list(new.status()["running"]) == ["wait"]
        assert (new.root / "artifacts/pin/sft.json").read_text() == pin
        for command in ("run", "gc", "nightly --once"):
            refusal = new("nightschool", *command.split(), status=3).stderr
            assert f"`nightschool run`, process {running.pid} " in refusal
    finally:
        (new.root / "go").touch()
        _, stderr = running.communicate()
    assert running.returncode == 1
    assert "exited with 7" in stderr
    assert "Traceback" not in stderr


@pytest.mark.slow
def test_ctrl_c_stops_a_run_and_leaves_no_process(new):
    new.set("difficulty.samples=200")
    running = new.start("nightschool", "run", "difficulty")
    while not list(new.root.glob(".nightschool/samples/*")):
        assert running.poll() is None
        time.sleep(0.1)
    os.killpg(running.pid, signal.SIGINT)
    _, stderr = running.communicate()

    assert running.returncode == 130
    assert stderr.endswith("the next run goes on from here.\n")
    new.wait_until(lambda: not new.processes())
    assert list(new.status()["stale"]) == ["difficulty", "evaluate@base"]


@pytest.mark.slow
def test_kill_ends_the_stage_too_and_puts_its_outputs_back(new):
    new.append("dvc.yaml", SLOW_STAGE)
    new.append("go", "")
    new("dvc", "repro", "slow")
    for name in ("go", "started"):
        (new.root / name).unlink()
    running = new.start("nightschool", "run", "slow", "--force")
    while not (new.root / "started").exists():
        assert running.poll() is None
        time.sleep(0.1)
    running.terminate()
    running.communicate()  # This waits for every process that holds the pipes.
    assert running.returncode == 130
    assert (new.root / "out.txt").read_text() == (new.root / "score.json").read_text() == "1\n"


@pytest.mark.slow
def test_a_stage_that_makes_a_source_runs_before_it_is_pinned(new):
    graph = new.root / "dvc.yaml"
    graph.write_text(graph.read_text().replace("always_changed: true", PIN_WITH_INPUT))
    new.append(
        "dvc.yaml", "  make: {cmd: cp seed.csv made.csv, deps: [seed.csv], outs: [made.csv]}"
    )
    new.append("seed.csv", "question,answer\nOne?,1\n")
    new.set("data.sources=[made.csv]")
    assert new.run("ingest")["ran"] == ["make", "ingest"]
    new.append("seed.csv", "Two?,2\n")
    assert new.status()["waiting"]["ingest"] == "after make"


def test_before_the_first_run_everything_waits_for_ingest(new):
    shutil.rmtree(new.root / ".dvc")
    status = new.status()
    assert status["stale"] == {"ingest": "it has not run yet"}
    off = "prefer", "evaluate@prefer", "scorer", "search"
    assert list(status["waiting"]) == [stage for stage in STAGES if stage not in off][1:]
    assert status["waiting"]["rl"].startswith("after sft, curate")  # Not prefer, which is off.
