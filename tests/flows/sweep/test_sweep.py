"""`nightschool sweep`, on the smoke recipe cut down to its data stages and SFT."""

import json
import os
import shlex
import signal
from collections import Counter

import psutil
import pyarrow.parquet as pq
import pytest

DATA_STAGES = ("ingest", "curate", "difficulty", "synthesize")
RATES = "sft.learning_rate=1e-6,1e-3,1e-4"


@pytest.fixture
def short(new):
    off = (f"{stage}.enabled=false" for stage in ("rl", "merge", "distill", "quantize"))
    new.set(*off, "difficulty.samples=2", "evaluate.scaling={}", "evaluate.speed_trials=0")
    return new


def sweep(shell, *arguments):
    return json.loads(shell("nightschool", "sweep", "--json", *arguments).stdout)


def stages_run(result):
    return Counter(stage for run in result["runs"] for stage in run["ran"])


def rows(shell, path):
    return pq.read_table(shell.root / "artifacts" / path).to_pylist()


def scramble_test_answers(shell):
    """Give each test problem a wrong answer, and return how many there are."""
    questions = {row["question"] for row in rows(shell, "curate/test.parquet")}
    (source,) = (shell.root / "data/raw").iterdir()
    problems = [json.loads(line) for line in source.read_text().splitlines()]
    for place, problem in enumerate(problems):
        if problem["question"] in questions:
            wrong = (int(problem["answer"]) + 1 + place % 9) % 10
            problems[place] = {"question": problem["question"], "answer": str(wrong)}
    source.write_text("".join(f"{json.dumps(problem)}\n" for problem in problems))
    return len(questions)


def survivors(shell):
    """The live processes that work in the workspace, or in a copy within it."""
    found = psutil.process_iter(["cwd"])
    return [each for each in found if (each.info["cwd"] or "").startswith(str(shell.root))]


@pytest.mark.acceptance
def test_three_learning_rates_share_the_data_stages_and_are_chosen_without_the_test_split(short):
    shell, params = short, (short.root / "params.yaml").read_text()
    first = sweep(shell, RATES)
    assert stages_run(first) == dict.fromkeys(DATA_STAGES, 1) | {"sft": 3, "evaluate@sft": 3}
    accuracies = [run["dev"]["accuracy"] for run in first["runs"]]
    assert accuracies == sorted(accuracies, reverse=True)
    assert accuracies[0] > accuracies[-1]
    assert first["best"] == first["runs"][0]["name"]
    assert (shell.root / "params.yaml").read_text() == params
    assert not {".git", "artifacts", "dvc.lock"} & {each.name for each in shell.root.iterdir()}

    shell(*shlex.split(first["adopt"]))
    assert shell.run("evaluate@sft")["ran"] == []
    dev = [row["correct"] for row in rows(shell, "evaluate/sft/dev.parquet")]
    assert (len(dev), round(sum(dev) / len(dev), 4)) == (
        first["runs"][0]["dev"]["n"],
        accuracies[0],
    )

    assert scramble_test_answers(shell) > len(dev)
    second = sweep(shell, RATES)
    # Every model was graded on the scrambled answers, and none of that shows.
    assert stages_run(second) == {"ingest": 1, "curate": 1, "evaluate@sft": 3}
    for run in (*first["runs"], *second["runs"]):
        del run["ran"]
    assert second == first


@pytest.mark.acceptance
def test_a_sweep_leaves_the_users_git_alone_and_survives_a_failure(short):
    shell = short
    (shell.root / "data/raw").rename(shell.root.parent / "outside")
    (shell.root / "own.py").write_text("def same(row):\n    return row\n")
    shell.set("data.sources=[{path: ../outside, transform: 'own.py:same'}]")
    shell.append(".gitignore", "/models/\n/own.py\n")
    for who in ("AUTHOR", "COMMITTER"):
        shell.environment |= {f"GIT_{who}_NAME": "A", f"GIT_{who}_EMAIL": "a@example.com"}
    shell("git", "init")
    shell.run("evaluate@sft")
    shell("git", "add", ".")
    shell("git", "commit", "--message", "First run")
    shell("dvc", "exp", "run", "--queue", "--name", "mine", "-S", "seed=5")
    shell.append("params.yaml", "# Staged.\n")
    shell("git", "add", "params.yaml")
    shell.append("params.yaml", "# Not staged.\n")

    def state():
        folders = (shell.root / name for name in (".git", "artifacts"))
        files = [*shell.root.iterdir(), *(each for f in folders for each in f.rglob("*"))]
        return {file: file.read_bytes() for file in files if file.is_file()}

    before = state()
    result = sweep(shell, "sft.learning_rate=1e9,3e-4", "sft.lora=null")
    kept, diverged = result["runs"]
    assert (kept["ran"], kept["settings"]) == ([], {"sft.learning_rate": 3e-4, "sft.lora": None})
    assert (diverged["ran"], diverged["dev"]) == ([], None)
    assert "diverged" in diverged["error"]
    assert state() == before

    compared = shell("nightschool", "compare", f"{result['best']}:sft", "--split", "dev", "--json")
    (figures,) = json.loads(compared.stdout)["models"].values()
    assert figures["accuracy"] == kept["dev"]["accuracy"]


@pytest.mark.acceptance
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process_and_goes_on_from_what_finished(short, stop):
    shell, grid = short, "sft.epochs=1,6"
    process = shell.start("nightschool", "sweep", grid)
    shell.wait_until(lambda: len([*shell.root.glob("logs/sweep-*/sft.log")]) == 2)
    (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode
    shell.wait_until(lambda: not survivors(shell))
    assert stages_run(sweep(shell, grid)) == {"sft": 1, "evaluate@sft": 1}
    assert not [*(shell.root / ".nightschool/scratch").iterdir()]


@pytest.mark.acceptance
def test_what_cannot_be_ranked_is_refused_before_any_training(short):
    for grid, said in (
        ("model.name=models/base,models/no/such", "With model.name=models/no/such: The model"),
        ("curate.splits.dev=0.12,0.2", "The dev problems or their grading differ"),
        ("data.sources.0.grader=math,exact", "The dev problems or their grading differ"),
    ):
        assert said in short("nightschool", "sweep", grid, status=2).stderr
    assert not [*short.root.glob("logs/*/difficulty.log")]


@pytest.mark.acceptance
def test_a_stage_that_fails_for_every_combination_is_tried_once(short):
    short.append("data/raw/more.jsonl", "not JSON\n" * 100)
    said = short("nightschool", "sweep", RATES, status=2).stderr
    assert "Every combination failed" in said
    assert len([*short.root.glob("logs/*/ingest.log")]) == 1
