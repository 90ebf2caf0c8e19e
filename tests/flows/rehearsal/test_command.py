"""`nightschool rehearse` on the smoke recipe. How near its times come is a benchmark's business."""

import json

import pytest

from nightschool.core.stages import MODELS, STAGES
from nightschool.data.tables import read_rows
from nightschool.examples.sums import digit_sums

TRAINERS = ("sft", "prefer", "rl", "distill")


def rehearse(shell):
    estimate = json.loads(shell("nightschool", "rehearse", "--json").stdout)
    return estimate, {stage["name"]: stage for stage in estimate["stages"]}


def own_files(shell):
    found = (path for path in shell.root.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in found if ".nightschool" not in path.parts}


def status(shell):
    return json.loads(shell("nightschool", "status", "--json").stdout)["stages"]


@pytest.mark.slow
def test_every_stage_runs_on_few_rows_and_nothing_of_the_users_changes(new, server):
    """The teacher is never right and no rollout need be, which must not stop the later stages."""
    new.set(
        "prefer.enabled=true",
        "synthesize.teacher={model: big}",
        "synthesize.routes=[easy, learnable, hard]",
        "synthesize.hard_samples=2",
        "synthesize.solutions=compete",
        f"runtime.endpoint={{url: '{server.url}', token_budget: 1000}}",
    )
    before = own_files(new)
    estimate, stages = rehearse(new)

    assert own_files(new) == before
    assert [each.name for each in (new.root / ".nightschool/rehearsal").iterdir()] == ["logs"]
    assert not (new.root / ".nightschool/samples").exists()
    assert list(stages) == ["pin", *STAGES]
    assert estimate["seconds"] == pytest.approx(sum(s["seconds"] for s in stages.values()), abs=0.1)
    weights = (new.root / "models/base/model.safetensors").stat().st_size
    for name in TRAINERS:
        assert stages[name]["seconds"] > 0
        assert stages[name]["peak_bytes"] > 10**8
        assert stages[name]["disk_bytes"] > weights / 2

    # The server counts 20 tokens for each reply, of the 24 that are allowed.
    assert len(server.exchanges) <= 12
    new("nightschool-stage", "pin")
    for stage in ("ingest", "curate"):
        new("nightschool-stage", stage)
    requests = 2 * len(read_rows(new.root / "artifacts/curate/train.parquet"))
    spare = estimate["most_paid_tokens"] - estimate["paid_tokens"]
    assert spare == pytest.approx(4 * requests, rel=0.1)
    assert stages["synthesize"]["paid_tokens"] == estimate["paid_tokens"] > 20 * requests
    assert any("token_budget" in warning for warning in estimate["warnings"])

    expected = {each["name"]: each.get("seconds") for each in status(new)}
    off = dict.fromkeys(("scorer", "search"))
    assert expected == {name: stages[name]["seconds"] for name in STAGES} | off


@pytest.mark.acceptance
def test_baselines_are_counted_in_full_and_the_checks_of_sft_stop_nothing(new, server):
    new.set(
        "evaluate.baselines=[models/teacher, {model: big}, models/base]",
        "sft.dev_every=5",
        f"runtime.endpoint.url={server.url}",
        *(f"{stage}.enabled=false" for stage in ("difficulty", *MODELS[2:])),
    )
    estimate, stages = rehearse(new)

    new("nightschool-stage", "pin")
    for stage in ("ingest", "curate"):
        new("nightschool-stage", stage)
    tables = (new.root / f"artifacts/curate/{split}.parquet" for split in ("dev", "test"))
    requests = sum(len(read_rows(table)) for table in tables)
    assert len(server.exchanges) < 20 < requests
    # The server counts 20 tokens for each reply, of the 24 that are allowed.
    assert estimate["most_paid_tokens"] - estimate["paid_tokens"] == pytest.approx(
        4 * requests, 0.02
    )
    assert stages["evaluate@base"]["paid_tokens"] == estimate["paid_tokens"]


@pytest.mark.slow
def test_status_expects_of_a_stale_stage_the_time_that_it_last_took(finished):
    finished.set("distill.epochs=3")
    timed = {each["name"]: each["estimated_from"] for each in status(finished) if "seconds" in each}
    assert timed["distill"] == timed["quantize"] == "earlier run"
    assert "sft" not in timed


@pytest.mark.acceptance
def test_a_fault_of_a_late_stage_is_found(new):
    new.set("quantize.max_length=5")
    said = new("nightschool", "rehearse", status=2).stderr
    assert "quantize failed in the rehearsal" in said
    assert "quantize.max_length" in said
    assert not (new.root / "artifacts").exists()


@pytest.mark.acceptance
@pytest.mark.parametrize(
    "settings",
    [
        ["distill.method=text", "synthesize.teacher=null", "synthesize.self_training={}"],
        ["distill.method=on_policy", "sft.enabled=false", "rl.hints=[0.5]", "rl.kl=0.1"],
        ["rl.method=tba", "rl.asynchronous={}", "rl.retry={after: 1}", "rl.sft_term={}"],
        ["rl.method=spo", "rl.rollouts=1", "rl.select=uncertain"],
        ["runtime.training.processes=2", "sft.lora={}", "quantize.enabled=false"],
        [f"{stage}.enabled=false" for stage in ("difficulty", "rl", "merge", "distill")],
    ],
    ids=["text", "on policy", "tba", "spo", "two ranks", "few stages"],
)
def test_other_recipes_are_rehearsed_and_leave_a_finished_run_up_to_date(finished, settings):
    finished.set(*settings)
    stale = finished.status()
    before = own_files(finished)
    _, stages = rehearse(finished)
    assert stages["evaluate@base"]["seconds"] > 0
    assert own_files(finished) == before
    assert finished.status() == stale


@pytest.mark.acceptance
def test_a_served_labeller_and_judge_are_asked_little_and_counted_in_full(new, server):
    problems = digit_sums(pretraining=False)
    answers = {each.question: each.answer for each in problems}

    def script(exchange):
        is_judge = exchange.body["model"] == "judge"
        exchange.complete("FAIL" if is_judge else f"\\boxed{{{answers[exchange.question]}}}")

    server.script = script
    files = {
        "inputs.jsonl": [{"question": each.question} for each in problems[::2]],
        "judged.jsonl": [{"question": p.question, "answer": p.answer} for p in problems[1::2]],
    }
    for name, rows in files.items():
        (new.root / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    sources = [
        {"path": "inputs.jsonl", "teacher": {"model": {"model": "big"}, "samples": 3}},
        {"path": "judged.jsonl", "grader": "judge", "judge": {"model": {"model": "judge"}}},
    ]
    new.set(f"runtime.endpoint.url={server.url}", f"data.sources={json.dumps(sources)}")
    _, stages = rehearse(new)

    labels = [each for each in server.exchanges if each.body["model"] == "big"]
    assert len(labels) <= 3 * 5 * 4
    assert len(server.exchanges) < 300
    assert stages["curate"]["paid_tokens"] > 20 * 3 * len(files["inputs.jsonl"])
    for name in ("difficulty", "select", "rl", "evaluate@sft"):
        assert stages[name]["paid_tokens"]
    assert stages["sft"]["paid_tokens"] == 0
