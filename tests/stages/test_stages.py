"""The stages called directly, with neither DVC nor Prefect."""

import csv
import shutil
import subprocess
import sys

import pytest

from nightschool.config.editing import edited
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.console import tally
from nightschool.core.errors import InputError
from nightschool.core.records import read_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.tables import DIFFICULTY, PROBLEMS, problem_row, read_rows, write_rows
from nightschool.examples.sums import digit_sum, digit_sums
from nightschool.models.checkpoint import named_checkpoint, stage_checkpoint
from nightschool.rollouts.rejection_sampling import Trace, shortest, teacher_trace, worked_solutions
from nightschool.stages import pin
from nightschool.stages.process import run_stage
from nightschool.types.message import as_turns
from nightschool.types.problem import ANSWER_FORMATS, Problem
from nightschool.types.verdict import Verdict

SUMS = [digit_sum(a, b, 3) for a in range(5) for b in range(6)]


@pytest.fixture
def workspace(smoke, tmp_path):
    workspace = Workspace(shutil.copytree(smoke, tmp_path / "w"))
    curate(workspace, SUMS)
    return workspace


def curate(workspace, train, route="learnable", **others):
    workspace.output("curate")
    splits = {"train": train, "dev": SUMS[:8], "test": SUMS[:8], "benchmark": []} | others
    for name, problems in splits.items():
        write_rows(workspace.split(name), map(problem_row, problems), PROBLEMS)
    routes = [{"id": problem.id, "route": route} for problem in train]
    write_rows(workspace.output("difficulty") / "difficulty.parquet", routes, DIFFICULTY)


def run(workspace, stages, *changes):
    """Gives the number of samples drawn."""
    workspace.params.write_text(edited(workspace.params, changes))
    pin.run(workspace)
    before = tally["generated"]
    for stage in stages.split():
        run_stage(workspace, stage, RuntimeSettings())
    return tally["generated"] - before


def counts(workspace, stage):
    return read_manifest(workspace.artifacts(stage))["counts"]


def unsolved(problems):
    return [Problem(problem.question, problem.answer) for problem in problems]


def test_difficulty_routes_by_pass_rate_and_samples_only_new_problems(workspace):
    def table():
        return read_rows(workspace.artifacts("difficulty") / "difficulty.parquet")

    curate(workspace, SUMS[:-2])
    assert run(workspace, "difficulty", "difficulty.easy_from=0.5") == 28 * 8
    before = table()
    assert {row["route"] for row in before} == {"easy", "learnable", "hard"}
    for row in before:
        assert row["route"] == (["hard"] + ["learnable"] * 3 + ["easy"] * 5)[row["correct"]]

    curate(workspace, SUMS)
    assert run(workspace, "difficulty") == 2 * 8
    assert table()[:-2] == before


def test_known_problems_are_neither_decoded_nor_graded_again(workspace, monkeypatch):
    def outputs():
        files = (workspace.root / "artifacts").rglob("*")
        return {file: file.read_bytes() for file in files if file.is_file()}

    curate(workspace, unsolved(SUMS[:8]))
    stages = "difficulty synthesize evaluate@base"
    run(workspace, stages, "evaluate.scaling={samples: 2, rounds: 2}")
    before = outputs()
    monkeypatch.delattr("nightschool.engines.sample_file.SampleFile.get")
    monkeypatch.delattr("nightschool.rollouts.streaming.verdicts_on")
    assert run(workspace, stages) == 0
    assert outputs() == before


def test_the_teacher_is_asked_only_where_there_is_no_solution(workspace):
    curate(workspace, SUMS[:10] + unsolved(SUMS[10:]))
    assert run(workspace, "synthesize") == 20 * 2
    traces = read_rows(workspace.traces)
    assert [row["origin"] for row in traces[:10]] == ["solution"] * 10
    assert counts(workspace, "synthesize")["from_teacher"] == len(traces) - 10 > 10
    assert all(row["response"].endswith(f"\\boxed{{{row['answer']}}}") for row in traces)

    curate(workspace, SUMS[:10] + unsolved(SUMS[10:]), route="hard")
    assert run(workspace, "synthesize") == 20 * (4 - 2)


def test_a_filter_that_leaves_nothing_says_so(workspace):
    curate(workspace, SUMS, route="easy")
    with pytest.raises(InputError, match=r"30 are easy\. Add a route to synthesize\.routes"):
        run(workspace, "synthesize")
    curate(workspace, unsolved(SUMS))
    with pytest.raises(InputError, match="nothing to train on"):
        run(workspace, "synthesize", "synthesize.max_tokens=8")


def test_disabled_stages_pass_their_input_on(workspace):
    curate(workspace, SUMS[:10] + unsolved(SUMS[10:]), route="easy")
    stages = "difficulty synthesize sft prefer rl merge distill quantize"
    assert run(workspace, stages, *(f"{stage}.enabled=false" for stage in stages.split())) == 0
    assert counts(workspace, "difficulty")["learnable"] == 30
    assert (
        counts(workspace, "synthesize")["from_solutions"] == len(read_rows(workspace.traces)) == 10
    )
    assert stage_checkpoint(workspace, "quantize") == stage_checkpoint(workspace, "base")


@pytest.mark.parametrize(
    ("solution", "response"),
    [
        ("2 + 2 = 4", "2 + 2 = 4\nThe answer is \\boxed{4}."),
        ("So \\boxed{4.0}", "So \\boxed{4.0}"),
        ("So \\boxed{5}", None),
        (" ", None),
    ],
)
def test_a_worked_solution_ends_in_its_own_answer(solution, response, graders):
    (trace,) = worked_solutions([Problem("Two and two?", "4", solution)], graders).values()
    assert trace == (response and Trace(response, "solution"))


def test_the_shortest_whole_and_right_chain_stays(trajectory):
    def candidate(text, score=1, finish="stop"):
        return teacher_trace(
            trajectory(text, len(text), finish).with_verdict(Verdict(score, "", "")), 3
        )

    rejected = [candidate("no"), candidate("cut", finish="length"), candidate("bad", score=0)]
    assert shortest(rejected) is None
    assert shortest([*rejected, candidate("longer"), candidate("brief")]).response == "brief"


def test_with_solutions_last_they_serve_only_where_the_teacher_fails(workspace):
    curate(workspace, [*SUMS, Problem("What is it?", "4321", "It is.")])
    assert run(workspace, "synthesize", "synthesize.solutions=last") == 31 * 2
    origins = [row["origin"] for row in read_rows(workspace.traces)]
    assert (len(origins), origins[-1]) == (31, "solution")
    assert origins.count("teacher") > 15


def test_problems_that_a_kept_difficulty_table_lacks_are_learnable(workspace):
    curate(workspace, SUMS[:10], route="easy")
    write_rows(workspace.split("train"), map(problem_row, SUMS), PROBLEMS)
    run(workspace, "synthesize")
    assert len(read_rows(workspace.traces)) == 20


def test_rl_alone_needs_no_traces(workspace):
    curate(workspace, unsolved(SUMS))
    with pytest.raises(InputError, match="sft has no traces"):
        run(workspace, "synthesize sft", "synthesize.enabled=false")
    changes = ["sft.enabled=false", "merge.enabled=false", "distill.enabled=false", "rl.steps=1"]
    run(workspace, "sft prefer rl merge distill quantize", *changes, "quantize.method=rtn")
    assert counts(workspace, "rl")["steps"] == 1


def test_self_training_finds_traces_that_the_base_model_does_not(workspace):
    sums = digit_sums(pretraining=False)[::2]
    curate(workspace, sums[:200] + unsolved(sums[200:]))
    run(workspace, "synthesize", "synthesize.teacher=null", "synthesize.samples=1")
    alone = counts(workspace, "synthesize")
    training = "synthesize.self_training={learning_rate: 5.0e-4, epochs: 3}"
    assert run(workspace, "synthesize", training) == alone["without_trace"]
    assert counts(workspace, "synthesize")["without_trace"] < alone["without_trace"] / 2


def test_problems_without_answers_reach_rl_alone(workspace):
    curate(workspace, SUMS[:10] + [Problem(problem.question, "") for problem in SUMS[10:]])
    changes = ["data.sources=[data/raw, {path: data/raw/sums.jsonl, unlabelled: true}]"]
    changes += ["rl.majority_reward=1", "rl.steps=2", "rl.dev_every=0", "sft.enabled=false"]
    changes += ["synthesize.routes=[easy, learnable, hard]", "rl.routes=[easy, learnable, hard]"]
    assert run(workspace, "difficulty synthesize sft prefer", *changes) == 10 * 8
    assert counts(workspace, "synthesize")["problems"] == 10
    run(workspace, "rl")
    assert counts(workspace, "rl")["problems"] == 30
    with (workspace.artifacts("rl") / "health.csv").open() as health:
        assert all(float(step["reward_majority"]) > 0 for step in csv.DictReader(health))


def test_rl_that_only_harms_passes_on_the_model_that_it_started_from(workspace):
    curate(workspace, SUMS, dev=SUMS)
    run(workspace, "sft prefer rl", "sft.enabled=false", "rl.learning_rate=0.05", "rl.steps=2")
    assert stage_checkpoint(workspace, "rl") == stage_checkpoint(workspace, "base")
    assert "that model is kept" in read_manifest(workspace.artifacts("rl"))["warnings"][-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [("rl.select=bandit", "Add a source"), ("rl.hints=[0.5]", "no problem on rl.routes has one")],
)
def test_a_method_that_the_data_cannot_serve_is_refused(change, message, workspace):
    curate(workspace, unsolved(SUMS))
    with pytest.raises(InputError, match=message):
        run(workspace, "synthesize rl", "synthesize.enabled=false", change)


CACHED = """
import sys
from pathlib import Path
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.workspace import Workspace
from nightschool.stages import curate, ingest, report
from nightschool.stages.process import run_stage

for stage in sys.argv[1:]:
    run_stage(Workspace(Path.cwd()), stage, RuntimeSettings())
assert not {"torch", "transformers"} & set(sys.modules)
"""


@pytest.mark.slow
@pytest.mark.parametrize("tools", [[], ["prompt.tools.own=[mine.py:f]"]], ids=["plain", "tools"])
def test_cached_stages_import_no_torch_and_write_the_same_bytes(workspace, tools):
    (workspace.root / "mine.py").write_text('def f(x: str):\n    "Echoes."\n    return x')
    curate(workspace, [*SUMS[:4], *unsolved(SUMS[4:8])])
    stages = ["difficulty", "synthesize", "evaluate@base"]

    def outputs():
        files = (file for stage in stages for file in workspace.artifacts(stage).rglob("*"))
        return {file: file.read_bytes() for file in files if file.is_file()}

    assert run(workspace, " ".join(stages), "synthesize.routes=[easy, learnable, hard]", *tools)
    before = outputs()
    command = [sys.executable, "-c", CACHED, *stages]
    done = subprocess.run(command, cwd=workspace.root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert outputs() == before


DEMONSTRATIONS = [
    Problem("And then?", f"{n + 1}", grader="none", history=tuple(as_turns([("Count.", f"{n}")])))
    for n in range(6)
]
PASSED_ON = "prefer.enabled=false", "rl.enabled=false", "merge.enabled=false"


def test_difficulty_skips_demonstrations_and_counts_prompts_that_fill_the_context(workspace):
    context = named_checkpoint(workspace, "models/base").config()["max_position_embeddings"]
    curate(workspace, [*SUMS[:2], Problem("1" * context, "1"), *DEMONSTRATIONS])
    run(workspace, "difficulty")
    manifest = read_manifest(workspace.artifacts("difficulty"))
    assert (manifest["counts"]["problems"], manifest["counts"]["prompt_too_long"]) == (3, 1)
    assert "1 of 3 problems fill the base model's context" in manifest["warnings"][0]


@pytest.mark.slow
def test_demonstrations_alone_train_a_model_and_a_student_by_each_method(workspace):
    curate(workspace, DEMONSTRATIONS, dev=DEMONSTRATIONS)
    assert run(workspace, "difficulty synthesize sft prefer rl merge", *PASSED_ON) == 0
    assert counts(workspace, "difficulty")["problems"] == 0
    assert counts(workspace, "sft")["traces"] == 6
    for method, counted in (("logits", "traces"), ("text", "traces"), ("on_policy", "problems")):
        run(workspace, "distill", f"distill.method={method}")
        assert counts(workspace, "distill")[counted] == 6


@pytest.mark.slow
def test_prefer_and_rl_skip_demonstrations(workspace):
    curate(workspace, [*SUMS, *DEMONSTRATIONS], dev=DEMONSTRATIONS)
    changes = "sft.enabled=false", "prefer.enabled=true", "rl.steps=1", "rl.dev_every=1"
    run(workspace, "synthesize sft prefer rl", *changes)
    pairs = read_rows(workspace.artifacts("prefer") / "pairs.parquet")
    assert {pair["question"] for pair in pairs} <= {problem.question for problem in SUMS}
    assert counts(workspace, "rl")["problems"] == len(SUMS)
    assert read_manifest(workspace.artifacts("rl"))["dev"] == []


@pytest.mark.slow
@pytest.mark.parametrize("method", ["logits", "text"])
def test_a_student_learns_bare_labels(method, workspace):
    extra = {"labels": ["high", "low"], ANSWER_FORMATS: ["plain"]}
    train = [
        Problem(f"{digit} {letter}", "low" if digit < 5 else "high", grader="label", extra=extra)
        for digit in (1, 8)
        for letter in "abcdefgh"
    ]
    curate(workspace, train, test=train)
    changes = [f"{s}.{c}" for s in ("sft", "distill") for c in ("epochs=30", "learning_rate=2e-3")]
    changes += [*PASSED_ON, "synthesize.enabled=false", f"distill.method={method}"]
    run(workspace, "synthesize sft prefer rl merge distill evaluate@distill", *changes)
    answers = read_rows(workspace.artifacts("evaluate@distill") / "answers.parquet")
    assert sum(row["response"] == row["answer"] for row in answers) >= 14
