"""A run with real labels, a teacher's labels and demonstrations, and one with a teacher's alone."""

import html
import json

import pytest
from huggingface_hub import ModelCard

from nightschool.core.stages import STAGES
from nightschool.data.tables import read_rows
from nightschool.examples.sums import digit_sums
from nightschool.flows.terminal import print_scores

pytestmark = pytest.mark.slow

SUMS = sorted(digit_sums(pretraining=False), key=lambda problem: problem.id)
TEACHER = {"model": "models/teacher", "system": "", "samples": 1, "max_tokens": 24}
LABEL = "<img src=x.png> [odd](x) \x1b[31m"


def source(run, name, rows, **settings):
    (run.root / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"path": f"{name}.jsonl", **settings}


def outputs(run, sources, capsys):
    run(" ".join(STAGES), f"data.sources={json.dumps(sources)}", "evaluate.speed_trials=0")
    capsys.readouterr()
    print_scores(run.workspace)
    card = ModelCard.load(run.workspace.artifacts("report") / "README.md")
    return capsys.readouterr().out, (run.root / "reports/report.html").read_text(), card


def raw_inputs(run):
    rows = [{"question": each.question} for each in SUMS[:80]]
    return source(run, "raw", rows, teacher=TEACHER, role="split")


def test_each_kind_of_problem_has_its_own_score(run, capsys):
    labels = [
        {"question": each.question, "answer": LABEL if int(each.answer) % 2 else "even"}
        for each in SUMS[80:100]
    ]
    labels.append({"question": "9 + " * 1100, "answer": "even"})
    replies = [{"question": each.question, "answer": each.solution} for each in SUMS[100:140]]
    sources = [
        raw_inputs(run),
        source(run, "labels", labels, grader="label", role="test"),
        source(run, "replies", replies, grader="none"),
    ]
    printed, page, card = outputs(run, sources, capsys)

    sft = run.json()["models"]["sft"]
    rows = read_rows(run.workspace.artifacts("evaluate@sft") / "answers.parquet")
    agreeing = [row["correct"] for row in rows if row["source"] == "raw"]
    assert (sft["n"], sft["prompts_too_long"], sft["macro_f1"]) == (21, 1, 0)
    assert sft["model_labelled"]["agreement"] == round(sum(agreeing) / len(agreeing), 4)
    assert sft["demonstrations"]["n"] == sum(row["response"] is None for row in rows) > 0
    metrics = [each.metric_type for each in card.data.eval_results]
    assert metrics == ["accuracy", "agreement", "loss_per_byte"]
    for text in (printed, page, card.text):
        for words in ("Macro F1", "Agreement with the teacher on", "Loss per byte on", "too short"):
            assert words in text
    assert "\x1b" not in printed + card.text
    assert "<img src=x.png> [odd](x)" in printed
    for text in (page, card.text):
        assert "<img" not in text
        assert "<img src=x.png> [odd](x)" in html.unescape(text)


def test_a_score_against_a_teacher_is_nowhere_called_accuracy(run, capsys):
    printed, page, card = outputs(run, [raw_inputs(run)], capsys)
    assert run.json()["scaling"]["sft"]["pass_at_k"]["1"]["agreement"] > 0
    assert "agrees with the teacher on" in page
    assert "training problems are model-labelled" in card.text
    assert "| models/teacher | teacher that labelled |" in card.text
    page = html.unescape(page).replace('"keep": "accuracy"', "")  # A setting, as it is spelt.
    for text in (printed, page.replace('id="accuracy"', ""), str(card), json.dumps(run.json())):
        assert "accuracy" not in text.lower()
