"""Probes of evaluate and report."""

from nightschool.core.stages import STAGES

from ..inputs import BENCHMARK, TEST, TRAIN, problem

EVALUATE = {"max_tokens": 6, "speed_trials": 0}


def evaluate(workspace):
    scaling = {"samples": 4, "rounds": 2, "problems": 4}
    manifest = workspace.run("evaluate@base", evaluate=EVALUATE | {"scaling": scaling})
    columns = "question split extracted correct grader_failed formatted truncated tokens calls"
    answers = workspace.read_table("evaluate/base/answers", f"{columns} grader score")
    dev = workspace.read_table("evaluate/base/dev", "question split extracted correct")
    workspace.write_table("curate/test", [problem("jug", "guja1", grader="none")])
    workspace.run("evaluate@base", evaluate=EVALUATE)
    return {
        "counts": manifest["counts"],
        "answers": answers,
        "dev": dev,
        "scaling": manifest["scaling"],
        "demonstrations": workspace.read_table("evaluate/base/answers", "question loss tokens"),
    }


def _answers(wrong_every):
    problems = [(row, "test") for row in TEST + TRAIN] + [(row, "benchmark") for row in BENCHMARK]
    return [
        {key: row[key] for key in ("id", "source", "question", "answer")}
        | {
            "split": split,
            "tags": ["long" if len(row["question"]) > 4 else "short"],
            "response": "a1",
            "extracted": "1",
            "reason": "",
            "correct": number % wrong_every > 0,
            "grader_failed": number == 0,
            "formatted": number % 3 > 0,
            "truncated": number % 10 == 0,
            "tokens": wrong_every + number,
            "calls": 0,
            "grader": "label",
            "model_labelled": False,
            "prompt_too_long": number == 1,
            "score": 1.0 if number % wrong_every else 0.5,
        }
        for number, (row, split) in enumerate(problems)
    ]


def report(workspace):
    """The earlier stages run only to leave their manifests. The answers are then replaced."""
    rows = [{"question": f"Sum {n}?", "answer": "1", "solution": "a1"} for n in range(40)]
    workspace.write_lines("data/raw/rows.jsonl", rows)
    skipped = ("difficulty", "synthesize", "rl", "merge", "distill", "quantize")
    settings = {stage: {"enabled": False} for stage in skipped} | {
        "curate": {"splits": {"dev": 0.2, "test": 0.2}},
        "sft": {"epochs": 1},
        "evaluate": EVALUATE,
    }
    workspace.run(*(stage for stage in STAGES if stage != "report"), **settings)
    workspace.write_table("evaluate/base/answers", _answers(wrong_every=2))
    workspace.write_table("evaluate/sft/answers", _answers(wrong_every=5))
    for model, wrong_every in (("base", 3), ("sft", 4)):
        dev = [row | {"split": "dev"} for row in _answers(wrong_every)]
        workspace.write_table(f"evaluate/{model}/dev", dev)
    manifest = workspace.run("report", **settings)
    metrics = workspace.read_json("reports/metrics.json")
    for figures in (*metrics["models"].values(), *metrics["dev"].values()):
        del figures["bytes"]  # It counts the header that safetensors writes.
    return {
        "counts": manifest["counts"],
        "models": metrics["models"],
        "dev": metrics["dev"],
        "benchmarks": metrics["benchmarks"],
        "audit": metrics["audit"],
    }


PROBES = {"stage evaluate": evaluate, "stage report": report}
