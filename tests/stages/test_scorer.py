"""The scorer and search stages on the smoke task, and all that uses what they make."""

import json
import shutil
from statistics import fmean

import openai
import pytest

from nightschool.config.editing import edited
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import read_settings
from nightschool.core.console import tally
from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.records import read_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.tables import DIFFICULTY, PROBLEMS, problem_row, read_rows, write_rows
from nightschool.examples.sums import digit_sums
from nightschool.flows.ask import ask_file, ask_question
from nightschool.flows.checks.models import check_before
from nightschool.flows.serve import serving
from nightschool.models.checkpoint import named_checkpoint, pass_on, stage_checkpoint
from nightschool.rollouts.policy import open_policy
from nightschool.rollouts.search.verifier import Response, Verifier
from nightschool.stages import pin
from nightschool.stages.process import run_stage
from nightschool.types.problem import Problem
from nightschool.types.steps import split_steps

pytestmark = pytest.mark.slow

SUMS = sorted(digit_sums(pretraining=False), key=lambda problem: problem.id)
TRAIN, DEV, TEST = SUMS[:300], SUMS[400:450], SUMS[470:550]
RUNTIME = RuntimeSettings(device="cpu", batch_size=256, micro_batch_size=128)


def run(workspace, stages, *changes):
    """Gives the number of samples drawn."""
    workspace.params.write_text(edited(workspace.params, changes))
    pin.run(workspace)
    before = tally["generated"]
    for stage in stages.split():
        run_stage(workspace, stage, RUNTIME)
    return tally["generated"] - before


def curate(workspace, train):
    workspace.output("curate")
    for name, problems in {
        "train": train,
        "dev": DEV,
        "test": TEST,
        "gate": [],
        "benchmark": [],
    }.items():
        write_rows(workspace.split(name), map(problem_row, problems), PROBLEMS)
    routes = [{"id": problem.id, "route": "learnable"} for problem in train]
    write_rows(workspace.output("difficulty") / "difficulty.parquet", routes, DIFFICULTY)


@pytest.fixture(scope="session")
def scored(smoke, made_once):
    """A process scorer for the teacher's samples, and a search by the base model with it."""

    def fill(folder):
        workspace = Workspace(shutil.copytree(smoke, folder))
        curate(workspace, TRAIN)
        for stage, model in (("sft", "base"), ("prefer", "teacher"), ("quantize", "base")):
            pass_on(workspace, stage, named_checkpoint(workspace, f"models/{model}"))
        strategies = "strategies: [majority, best_of_n, beam]"
        search = f"search={{samples: 4, branches: 2, precision: 0.9, {strategies}}}"
        run(workspace, "scorer search", "scorer.enabled=true", "scorer.kind=process", search)

    return made_once("scored", fill)


@pytest.fixture
def workspace(scored, tmp_path):
    return Workspace(shutil.copytree(scored, tmp_path / "w"))


def first_wrong_step(problem, response):
    """The place of the first step that differs from the solution's, which is the only one."""
    steps = zip(response.split(" "), problem.solution.split(" "), strict=False)
    return next((place for place, (ours, true) in enumerate(steps) if ours != true), None)


def test_the_process_scorer_finds_the_first_wrong_step_of_held_out_answers(workspace, graders):
    settings = read_settings(workspace.params)
    with open_policy(workspace, "prefer", settings.prompt, RUNTIME) as policy:
        samples = [
            each for own in policy.sample(TEST, settings.scorer, 1, samples=8) for each in own
        ]
    ended = (each for each in samples if each.finish == "stop")
    wrong = [each for each in ended if not graders.grade(each.problem, each.text).correct]
    verifier = Verifier(stage_checkpoint(workspace, "scorer"), RUNTIME)
    scores = verifier([Response(each.problem.messages, each.text) for each in wrong])
    blamed = [next((n for n, step in enumerate(s.steps) if step < 0.5), None) for s in scores]
    truth = [first_wrong_step(each.problem, each.text) for each in wrong]
    found = fmean(ours == true for ours, true in zip(blamed, truth, strict=True))
    print(f"{found:.1%} of {len(wrong)}; the commonest place is {max(map(truth.count, truth))}")
    assert found >= 0.8


def test_search_beats_the_greedy_answer_and_abstaining_sheds_wrong_ones(workspace):
    figures = read_manifest(workspace.artifacts("search"))["figures"]
    tried = {(each["strategy"], each["samples"]): each for each in figures["strategies"]}
    greedy, majority, best = tried["greedy", 1], tried["majority", 4], tried["best_of_n", 4]
    assert best["gain_ci95"][0] > 0
    assert tried["beam", 4]["gain_ci95"][0] > 0
    assert best["mean_tokens"] > majority["mean_tokens"] > greedy["mean_tokens"]
    (chosen,) = (each for each in tried.values() if each["chosen"])
    assert chosen["dev"]["accuracy"] == max(each["dev"]["accuracy"] for each in tried.values())

    rows = read_rows(workspace.artifacts("search") / "choices.parquet")
    given = [row["correct"] for row in rows if not row["abstained"]]
    assert fmean(row["correct"] for row in rows) == pytest.approx(chosen["accuracy"], abs=1e-4)
    assert figures["abstaining"]["right"] == pytest.approx(fmean(given), abs=1e-4)
    assert fmean(given) > chosen["accuracy"]


def test_another_budget_is_chosen_from_the_cache(workspace, monkeypatch):
    monkeypatch.delattr("nightschool.models.scorer.ScorerModel")
    assert run(workspace, "search", "search.tokens=1") == 0
    manifest = read_manifest(workspace.artifacts("search"))
    (chosen,) = (each for each in manifest["figures"]["strategies"] if each["chosen"])
    assert (chosen["strategy"], chosen["samples"]) == ("majority", 1)
    assert "No strategy fits" in manifest["warnings"][0]


def test_ask_and_serve_give_the_answers_and_confidences_that_were_measured(workspace):
    rows = read_rows(workspace.artifacts("search") / "choices.parquet")
    rows = [next(row for row in rows if row["abstained"] == each) for each in (True, False)]
    measured = [
        (r["response"], pytest.approx(r["confidence"], abs=2e-3), r["abstained"]) for r in rows
    ]

    file = workspace.root / "asked.jsonl"
    file.write_text("".join(json.dumps({"question": row["question"]}) + "\n" for row in rows))
    replies = [ask_question(workspace, row["question"], "quantize", search=True) for row in rows]
    for each in (replies, ask_file(workspace, file.name, "quantize", search=True)):
        assert [(one.response, one.confidence, one.abstained) for one in each] == measured
    assert "confidence" not in ask_question(workspace, "1 + 2 + 3", "quantize").as_json()

    with serving(workspace, "quantize", port=0, cwd=workspace.root, search=True) as url:
        client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)

        def asked(row, **options):
            messages = [{"role": "user", "content": row["question"]}]
            return client.chat.completions.create(model="quantize", messages=messages, **options)

        served = (asked(row).choices[0] for row in rows)
        assert [(c.message.content, c.confidence, c.abstained) for c in served] == measured
        chunks = [each.choices[0] for each in asked(rows[0], stream=True)]
        text = "".join(each.delta.content or "" for each in chunks)
        assert (text, chunks[-1].confidence, chunks[-1].abstained) == measured[0]
        with pytest.raises(openai.BadRequestError, match="Leave out temperature"):
            asked(rows[0], temperature=1)


def test_a_plan_is_not_used_with_another_scorer(workspace):
    config = workspace.model("scorer") / "config.json"
    config.write_text(config.read_text() + " ")
    with pytest.raises(InputError, match="scorer has changed"):
        ask_question(workspace, "1 + 2 + 3", "quantize", search=True)
    shutil.rmtree(workspace.artifacts("search"))
    with pytest.raises(InputError, match="No way to search"):
        ask_question(workspace, "1 + 2 + 3", "quantize", search=True)


def test_search_finds_traces_that_sampling_does_not(workspace, graders):
    curate(workspace, [Problem(each.question, each.answer) for each in TRAIN[:40]])
    run(workspace, "synthesize", "synthesize.teacher=null", "synthesize.samples=1")
    before = read_manifest(workspace.artifacts("synthesize"))["counts"]
    shutil.copytree(workspace.model("scorer"), workspace.root / "earlier")
    run(workspace, "synthesize", "synthesize.search={scorer: earlier}")
    after = read_manifest(workspace.artifacts("synthesize"))["counts"]
    assert after["by_search"] == after["from_teacher"] - before["from_teacher"] >= 5
    for row in read_rows(workspace.traces):
        assert graders.grade(Problem(row["question"], row["answer"]), row["response"]).correct
    with pytest.raises(InputError, match="not made by the scorer stage"):
        run(workspace, "synthesize", "synthesize.search.scorer=models/base")


def test_prefer_pairs_a_wrong_step_with_a_right_sibling(workspace):
    curate(workspace, TRAIN[:16])
    run(workspace, "prefer", "prefer.enabled=true", "prefer.chosen=step", "prefer.separator=' '")
    pairs = read_rows(workspace.artifacts("prefer") / "pairs.parquet")
    assert len(pairs) > 8
    assert {len(each["rejected"].split()) for each in pairs} >= {1, 2}
    starts = ([split_steps(each[s], " ")[:-1] for s in ("chosen", "rejected")] for each in pairs)
    assert fmean(chosen == rejected for chosen, rejected in starts) > 0.8  # Some steps are garbled.
    solutions = {each.question: each.solution for each in TRAIN}
    assert fmean(solutions[each["question"]].startswith(each["chosen"]) for each in pairs) > 0.6


def test_rl_learns_from_the_scorer_where_no_outcome_differs(workspace):
    curate(workspace, [Problem(each.question, "77") for each in TRAIN[:8]])
    rl = "rl={method: grpo, steps: 1, problems_per_step: 4, max_tokens: 24, format_reward: 0}"
    pass_on(workspace, "prefer", named_checkpoint(workspace, "models/base"))
    for change in ("rl.process={}", "rl.rewards={verifier: {scorer: true}}"):
        run(workspace, "rl", rl, "rl.dev_every=0", change)
        (step,) = read_manifest(workspace.artifacts("rl"))["history"]
        assert (step["accuracy"], step["informative"] > 0.5) == (0, True)
    assert 0 < step["reward_verifier"] == step["reward"] < 1
    with pytest.raises(NightschoolError, match="changed no weight"):
        run(workspace, "rl", "rl.max_tokens=6")


def test_the_users_labels_are_learnt_and_held_out_questions_are_refused(workspace):
    def write(problems):
        rows = (
            {"prompt": each.question, "completion": text, "label": text != "no"}
            for each in problems
            for text in (each.solution, "no")
        )
        (workspace.root / "labels.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))

    write(TRAIN[:60])
    own = "scorer={enabled: true, labels: labels.jsonl, model: models/base, learning_rate: 1.0e-3}"
    assert run(workspace, "scorer", own, "search={}") == 0
    manifest = read_manifest(workspace.artifacts("scorer"))
    assert manifest["counts"]["right"] + manifest["held_out"]["prompts"] == 60
    assert manifest["held_out"]["auroc"] == 1

    write([*TRAIN[:60], TEST[0]])
    with pytest.raises(InputError, match="labels for 1 of the test problems"):
        check_before("scorer", workspace, read_settings(workspace.params))
