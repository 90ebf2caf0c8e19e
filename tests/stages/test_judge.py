"""A real, tiny judge, which passes a last digit below 5. No problem has a reference."""

import gc
import json
import random
import re
import shutil
import weakref
from pathlib import Path
from statistics import fmean

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from nightschool.config.editing import edited
from nightschool.config.runtime import ParallelSettings, RuntimeSettings
from nightschool.config.settings import read_settings
from nightschool.core.console import tally
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import (
    DIFFICULTY,
    PROBLEMS,
    problem_row,
    read_problems,
    read_rows,
    write_rows,
)
from nightschool.engines.choose_engine import start_engine
from nightschool.examples.sums import digit_sum, digit_sums
from nightschool.examples.tiny_model import byte_tokenizer
from nightschool.flows.commands.grade import grade as grade_command
from nightschool.flows.garbage import find_garbage
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.models.io import save_model
from nightschool.release.gate.evaluate import GateEvaluation
from nightschool.release.registry.folder_store import FolderStore
from nightschool.release.registry.registry import Registry
from nightschool.rollouts.judge_model import open_graders
from nightschool.stages import pin
from nightschool.stages.process import run_stage
from nightschool.training.trainer.examples import encode

JUDGE = {
    "model": "models/judge",
    "against": "rubric",
    "criteria": ["low"],
    "prompt": "{expected}:{response}",
    "max_tokens": 8,
}
RUNTIME = RuntimeSettings(device="cpu", batch_size=256, micro_batch_size=128)


def is_low(response):
    return bool(re.search(r"[0-4]\}$", response))


def train_judge(folder):
    torch.manual_seed(0)
    rng, chat = random.Random(0), ChatFormat(byte_tokenizer(), system="")
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4}
    model = LlamaForCausalLM(
        LlamaConfig(vocab_size=len(chat.tokenizer), num_hidden_layers=1, **shape)
    )
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)

    def example():
        response = re.sub(r"\d", lambda _: str(rng.randrange(10)), digit_sum(0, 0, 0).solution)
        row = {"question": f"low:{response}", "response": "PASS" if is_low(response) else "FAIL"}
        return encode(row, chat)

    for _ in range(200):
        batch = [example() for _ in range(16)]
        inputs = {key: torch.tensor([row[key] for row in batch]) for key in ("input_ids", "labels")}
        optimiser.zero_grad()
        model(**inputs).loss.backward()
        optimiser.step()
    save_model(model, chat, folder, torch.float32)


@pytest.fixture
def workspace(smoke, made_once, tmp_path, monkeypatch):
    """Ingested, and split by hand."""
    workspace = Workspace(shutil.copytree(smoke, tmp_path / "w"))
    shutil.copytree(made_once("judge", train_judge), workspace.root / "models/judge")
    monkeypatch.chdir(workspace.root)
    questions = [problem.question for problem in digit_sums(pretraining=False)]
    (workspace.root / "data/asked.csv").write_text("\n".join(["question", *questions]))
    source = json.dumps({"path": "data/asked.csv", "grader": "judge", "judge": JUDGE})
    run(workspace, "ingest", f"data.sources=[{source}]")

    problems = read_problems(workspace.artifacts("ingest") / "problems.parquet")
    problems.sort(key=lambda problem: problem.id)
    splits = {"test": problems[:100], "dev": problems[100:132], "train": problems[132:]}
    workspace.output("curate")
    for name, rows in (splits | {"gate": problems[:100], "benchmark": []}).items():
        write_rows(workspace.split(name), map(problem_row, rows), PROBLEMS)
    routes = [{"id": problem.id, "route": "learnable"} for problem in splits["train"]]
    write_rows(workspace.output("difficulty") / "difficulty.parquet", routes, DIFFICULTY)
    return workspace


def run(workspace, stages, *changes, runtime=RUNTIME):
    workspace.params.write_text(edited(workspace.params, changes))
    pin.run(workspace)
    for stage in stages.split():
        run_stage(workspace, stage, runtime)


def evaluated(workspace, model):
    run(workspace, f"evaluate@{model}", "evaluate.scaling={}", "evaluate.speed_trials=0")
    return read_rows(workspace.artifacts(f"evaluate@{model}") / "answers.parquet")


@pytest.mark.parametrize(
    "processes",
    [pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.acceptance)],
)
def test_rl_learns_what_the_judge_wants_and_evaluation_shows_it(processes, workspace):
    runtime = RUNTIME.model_copy(update={"training": ParallelSettings(processes=processes)})
    before = evaluated(workspace, "base")
    changes = "sft.enabled=false", "rl.steps=12", "rl.learning_rate=3e-4"
    run(workspace, "sft prefer rl", *changes, runtime=runtime)
    after = evaluated(workspace, "rl")

    assert fmean(row["correct"] == is_low(row["response"]) for row in before + after) > 0.95
    low = [fmean(is_low(row["response"]) for row in rows) for rows in (before, after)]
    assert low[1] > low[0] + 0.2


def test_the_gate_goes_by_the_judge_from_any_folder(workspace, tmp_path, monkeypatch):
    before = tally["generated"]
    answers = evaluated(workspace, "base")
    assert tally["generated"] - before == 100 + 32  # Test and dev.
    assert [row["correct"] for row in answers] == [is_low(row["response"]) for row in answers]

    monkeypatch.chdir(tmp_path)
    settings, base = read_settings(workspace.params), stage_checkpoint(workspace, "base")
    with open_graders(workspace, settings.runtime) as graders:
        result = GateEvaluation(workspace, settings, graders).evaluate(
            "base", base, settings.prompt
        )
    assert [row["correct"] for row in result.answers] == [row["correct"] for row in answers]


def test_grade_takes_the_workspaces_judge_and_gc_keeps_its_verdicts(workspace, capsys):
    file = workspace.root / "responses.jsonl"
    sums = [digit_sum(1, 1, last) for last in (1, 7)]
    rows = [{"question": s.question, "answer": ["low"], "response": s.solution} for s in sums]
    file.write_text("\n".join(map(json.dumps, rows)))
    grade_command(file, grader="judge", rubric=True)
    assert [json.loads(line)["correct"] for line in capsys.readouterr().out.splitlines()] == [1, 0]

    def freed():
        registry = Registry(FolderStore(workspace.root / "releases"))
        garbage = find_garbage(workspace, read_settings(workspace.params), registry)
        return next(each.bytes for each in garbage if each.what.startswith("samples"))

    assert not freed()
    (workspace.root / "models/judge/notes.txt").write_text("Another judge.")
    pin.run(workspace)
    assert freed()


def test_in_difficulty_the_policy_and_the_judge_take_turns_in_memory(workspace, monkeypatch):
    engines, started = weakref.WeakSet(), []

    def start_alone(checkpoint, *how):
        gc.collect()
        assert not engines
        engines.add(engine := start_engine(checkpoint, *how))
        started.append(Path(checkpoint.location).name)
        return engine

    monkeypatch.setattr("nightschool.rollouts.policy.start_engine", start_alone)
    monkeypatch.setattr("nightschool.rollouts.policy.EPISODES_AT_ONCE", 8)
    problems = read_problems(workspace.split("train"))[:8]
    write_rows(workspace.split("train"), map(problem_row, problems), PROBLEMS)
    run(workspace, "difficulty", "difficulty.samples=2")
    assert started == ["base", "judge"] * 2


def test_a_new_judge_makes_new_problems_and_refuses_the_old(workspace):
    old = read_problems(workspace.split("test"))[0]
    (workspace.root / "models/judge/notes.txt").write_text("Another judge.")
    with pytest.raises(InputError, match="The judge models/judge has changed"):
        open_graders(workspace, RUNTIME).grade(old, "So.")
    run(workspace, "ingest")
    assert old not in read_problems(workspace.artifacts("ingest") / "problems.parquet")
