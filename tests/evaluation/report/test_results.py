"""The figures of a real run, against the answers that they sum up."""

import html
import shutil
from statistics import fmean

import pytest
from huggingface_hub import ModelCard

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import read_settings
from nightschool.config.stages.sampling import EvaluateSettings
from nightschool.core.errors import InputError
from nightschool.core.records import amend_manifest
from nightschool.core.timings import timing_of
from nightschool.core.workspace import GGUF
from nightschool.data.tables import read_problems, read_rows
from nightschool.evaluation.report.figures import number
from nightschool.evaluation.report.lineage import parents
from nightschool.evaluation.scaling import asked_again, scaling_curves
from nightschool.flows.garbage import find_garbage
from nightschool.flows.terminal import print_scores
from nightschool.models.checkpoint import REFERENCE
from nightschool.release.registry.folder_store import FolderStore
from nightschool.release.registry.registry import Registry
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.policy import open_policy
from nightschool.types.problem import Problem


def answers(run, model, table="answers"):
    rows = read_rows(run.root / f"artifacts/evaluate/{model}/{table}.parquet")
    return [row for row in rows if row["split"] == "test"]


def accuracy(rows):
    return pytest.approx(fmean(row["correct"] for row in rows), abs=1e-4)


def test_the_metrics_are_those_of_the_enabled_models(first_report):
    metrics = first_report.json()
    assert list(metrics) == ["models", "dev", "benchmarks", "audit", "speed", "scaling", "timing"]
    assert list(metrics["models"]) == list(metrics["speed"]) == ["base", "sft"]
    assert metrics["models"]["sft"]["accuracy"] == accuracy(answers(first_report, "sft"))
    assert metrics["benchmarks"][first_report.markup]["sft"]["n"] == 5
    assert metrics["speed"]["sft"]["engine"] == "torch"


def test_the_final_model_is_timed_against_the_base_model_and_everything_shows_it(
    first_report, capsys
):
    metrics = first_report.json()
    timing, final = metrics["timing"], metrics["timing"]["models"]["sft"]
    assert (timing["trials"], timing["interleaved"], timing["batch"]) == (3, True, 16)
    assert list(timing["models"]) == ["base", "sft"]
    assert metrics["speed"]["sft"]["tokens_per_second"] == round(final["tokens_per_second"], 1)
    for name, figures in timing["models"].items():
        mean = metrics["models"][name]["mean_tokens"]
        assert figures["tokens_per_answer"] == pytest.approx(mean, rel=0.15)

    print_scores(first_report.workspace)
    files = "reports/report.html", "artifacts/report/README.md"
    for text in (capsys.readouterr().out, *((first_report.root / f).read_text() for f in files)):
        assert f"A whole answer takes sft {number(final['seconds_per_answer'])} s" in text
        assert "tok/s, 16 at once" in text.lower()


def test_the_best_score_without_solving_stands_beside_the_models(first_report):
    metrics = first_report.json()
    attempts = first_report.json("artifacts/curate/manifest.json")["audit"]["test"]["attempts"]
    audit = metrics["audit"]
    assert audit["accuracy"] == attempts[audit["attempt"]] == max(attempts.values()) > 0
    assert audit["n"] == metrics["models"]["base"]["n"]
    page = html.unescape((first_report.root / "reports/report.html").read_text())
    assert f"{audit['attempt']} scores {audit['accuracy']:.1%} of {audit['n']} test" in page


def test_groups_keep_apart_the_sources_that_training_never_saw(first_report):
    groups = first_report.json("artifacts/report/groups.json")
    base, sft = answers(first_report, "base"), answers(first_report, "sft")
    assert (list(groups["trained_sources"]), list(groups["unseen_sources"])) == (
        ["sums"],
        ["other"],
    )
    assert groups["unseen_sources"]["other"]["sft"]["n"] == 21
    assert groups["tags"]["odd"]["sft"]["accuracy"] == accuracy(
        r for r in sft if "odd" in r["tags"]
    )
    hard = [new for old, new in zip(base, sft, strict=True) if not old["correct"]]
    assert groups["difficulty"]["base is wrong"]["sft"]["accuracy"] == accuracy(hard)


@pytest.fixture
def policy(run):
    with open_policy(run.workspace, "base", PromptSettings(system=""), RuntimeSettings()) as policy:
        yield policy


def test_the_curves_of_scaling_follow_from_the_samples(run, policy, graders):
    workspace = run.workspace
    problems = read_problems(workspace.split("test"))
    scaling = {"samples": 3, "temperature": 1.0, "rounds": 2}
    settings = EvaluateSettings(max_tokens=24, scaling=scaling)
    curves = scaling_curves(policy, graders, problems, settings, seed=0)

    warm = EvaluateSettings(max_tokens=24, temperature=1.0)
    groups = graded(policy.sample(problems, warm, 0, samples=3), graders, lenient=True)
    correct = [[each.verdict.correct for each in group] for group in groups]
    passes = {k: point["accuracy"] for k, point in curves["pass_at_k"].items()}
    assert passes["1"] == pytest.approx(fmean(map(fmean, correct)), abs=1e-4)
    assert passes["3"] == pytest.approx(fmean(map(any, correct)), abs=1e-4)
    assert passes["1"] == curves["majority_at_k"]["1"]["accuracy"] < passes["2"] < passes["3"]
    assert curves["majority_at_k"]["3"]["accuracy"] < passes["3"]
    spent = fmean(sum(each.length for each in group) for group in groups)
    assert curves["majority_at_k"]["3"]["mean_tokens"] == pytest.approx(spent, abs=0.01)

    first = answers(run, "base")
    again = [
        sample
        for (sample,) in policy.sample(
            [Problem(asked_again(row), "") for row in first], settings, 0
        )
    ]
    right = [
        graders.grade(p, s.text, lenient=True).correct for p, s in zip(problems, again, strict=True)
    ]
    assert curves["rounds"]["1"]["accuracy"] == accuracy(first)
    assert curves["rounds"]["2"]["accuracy"] == pytest.approx(fmean(right), abs=1e-4)
    spent = fmean(row["tokens"] for row in first) + fmean(sample.length for sample in again)
    assert curves["rounds"]["2"]["mean_tokens"] == pytest.approx(spent, abs=0.02)


def test_a_second_round_is_shown_the_last_answer_and_nothing_else():
    previous = {"question": "Sum {x}?", "answer": "7", "extracted": "12", "response": "Because 12"}
    assert asked_again(previous) == (
        "Sum {x}?\n\nYour previous answer was: 12\nSolve the problem again."
    )


def test_a_rerun_loads_no_model_and_writes_the_same_bytes(run, monkeypatch):
    folder = run.workspace.artifacts("evaluate@sft")
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    monkeypatch.setattr(
        "nightschool.rollouts.policy.start_engine", lambda *_: pytest.fail("it was loaded")
    )
    assert run("evaluate@sft") == 0
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


def test_more_samples_cost_only_the_new_ones_and_all_can_be_turned_off(run):
    assert run("evaluate@base", "evaluate.scaling.samples=7") == 12
    run("evaluate@base evaluate@sft report", "evaluate.scaling={}", "evaluate.speed_trials=0")
    assert list(run.json()) == ["models", "dev", "benchmarks", "audit"]


def test_restored_outputs_are_shown_with_their_own_time(run):
    manifest = run.workspace.artifacts("evaluate@base") / "manifest.json"
    first, timing = manifest.read_bytes(), timing_of(run.workspace, "evaluate@base")
    run("evaluate@base", "evaluate.scaling.samples=7")
    assert timing_of(run.workspace, "evaluate@base")["generated"] == 12 != timing["generated"]
    manifest.write_bytes(first)
    assert timing_of(run.workspace, "evaluate@base") == timing

    shutil.rmtree(run.workspace.state)
    assert timing_of(run.workspace, "evaluate@base") is None


def test_models_that_were_asked_other_problems_are_not_compared(run):
    shutil.copy(run.workspace.split("dev"), run.workspace.split("test"))
    with pytest.raises(InputError, match="not all asked the same problems"):
        run("evaluate@base report")


def test_the_card_gives_the_parents_the_data_and_the_scores(run):
    (run.root / "models/teacher/README.md").write_text(
        "---\nlicense: other\nlicense_name: '[theirs](x)'\n---\n"
    )
    run("report")
    card = ModelCard.load(run.workspace.artifacts("report") / "README.md")
    sft, train = run.json()["models"]["sft"], read_rows(run.workspace.split("train"))
    assert card.data.eval_results[0].metric_value == sft["accuracy"]
    assert "Made from models/base by sft, with" in card.text
    assert "| models/base | base model |  | mit |" in card.text
    assert "| models/teacher | teacher |  | &#91;theirs&#93;(x) |" in card.text
    assert f"| sums | {len(train)} |" in card.text
    assert f"| sft | {sft['accuracy']:.1%} |" in card.text

    (run.root / "models/base/README.md").write_text("---\nlicense: [\n---\n")
    run("report")
    card = ModelCard.load(run.workspace.artifacts("report") / "README.md")
    assert "| models/base | base model |  | not found |" in card.text


def test_a_parent_is_a_model_that_had_a_part_and_a_student_alone_gives_weights(run):
    def roles(last, chosen):
        amend_manifest(run.workspace.artifacts("merge"), chosen=chosen)
        found = parents(run.workspace, read_settings(run.workspace.params), last)
        return [(each.name, each.role, each.gave_weights) for each in found]

    merge = ["merge.enabled=true", "merge.partner=[sft, models/teacher]", "merge.weights=[0.5]"]
    student = ["distill.enabled=true", "distill.student=models/base", "synthesize.teacher=null"]
    run("", *merge, *student)
    for stage in ("merge", "distill"):  # As if each had made a model of its own.
        (run.workspace.model(stage) / REFERENCE).unlink()
    assert roles("merge", "linear 0.5 with sft") == [("models/base", "base model", True)]
    assert roles("merge", "linear 0.5 with models/teacher")[1] == (
        "models/teacher",
        "merged in",
        True,
    )
    assert roles("distill", "unmerged") == [
        ("models/base", "base model", False),
        ("models/base", "student", True),
    ]


@pytest.fixture
def exported(run):
    settings = ["enabled=true", "scheme=W8A16", "method=rtn", "gguf=F16"]
    run("quantize", *(f"quantize.{setting}" for setting in settings))
    return run


def test_without_llama_cpp_the_gguf_is_marked_as_not_evaluated(exported, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    amend_manifest(
        exported.workspace.artifacts("quantize"),
        budget={"bytes": 9_000_000, "format": "safetensors", "used": 8_000_000},
    )
    exported("evaluate@sft evaluate@quantize report")
    size = (exported.workspace.model("quantize") / GGUF).stat().st_size
    gguf = exported.json()["gguf"]
    assert (gguf["type"], gguf["bytes"], gguf["evaluated"]) == ("F16", size, False)
    assert "accuracy" not in gguf
    assert "was not evaluated" in (exported.root / "reports/report.html").read_text()
    print_scores(exported.workspace)
    printed = capsys.readouterr().out
    assert "GGUF file was not evaluated" in printed
    assert "\nquantize " in printed  # Whole, in 80 columns.

    # The model that is no longer the final one is not timed, since it has the base model's shape.
    metrics = exported.json()
    assert list(metrics["timing"]["models"]) == ["base", "quantize"]
    assert exported.json("artifacts/evaluate/sft/manifest.json")["speed"] is None
    assert metrics["speed"]["sft"] == metrics["speed"]["base"] | {"same_shape_as": "base"}
    assert "The tok/s of sft is that of base" in printed

    assert metrics["budget"]["dev"]["accuracy_before"] == metrics["dev"]["sft"]["accuracy"]
    files = "reports/report.html", "artifacts/report/README.md"
    for text in (printed, *((exported.root / file).read_text() for file in files)):
        assert "The quantized model takes 8.00 MB of its budget of 9.00 MB." in text


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on the PATH")
def test_the_gguf_is_evaluated_through_llama_server(exported, capsys):
    exported("evaluate@quantize report")
    metrics, own = exported.json(), answers(exported, "quantize", "gguf")
    assert list(metrics["models"]) == ["base", "sft", "quantize"]
    assert metrics["gguf"]["accuracy"] == accuracy(own)
    on_dev = read_rows(exported.root / "artifacts/evaluate/quantize/gguf_dev.parquet")
    assert metrics["gguf"]["dev"]["accuracy"] == accuracy(on_dev)
    assert metrics["gguf"]["bytes"] == (exported.workspace.model("quantize") / GGUF).stat().st_size
    assert metrics["speed"]["gguf"]["engine"].startswith("llama.cpp")
    assert list(metrics["timing"]["models"]) == ["base", "gguf"]
    assert "quantize" in metrics["speed"]
    page = (exported.root / "reports/report.html").read_text()
    assert "The engines differ: gguf ran in llama-server, and base in the embedded engine." in page
    pairs = zip(own, answers(exported, "sft"), strict=True)
    assert fmean(ours["response"] == theirs["response"] for ours, theirs in pairs) > 0.9
    assert f"artifacts/quantize/model/{GGUF}" in (exported.root / "reports/report.html").read_text()
    print_scores(exported.workspace)
    assert "\ngguf " in capsys.readouterr().out

    # Another scheme leaves the GGUF file as it was, and gc keeps its samples.
    store = Registry(FolderStore(exported.root / "releases"))
    for garbage in find_garbage(
        exported.workspace, read_settings(exported.workspace.params), store
    ):
        garbage.remove()
    changes = ["quantize.scheme=W4A16", "evaluate.scaling={}"]
    dev = read_rows(exported.workspace.split("dev"))
    assert exported("quantize evaluate@quantize", *changes) == len(dev) + len(own) + 5
