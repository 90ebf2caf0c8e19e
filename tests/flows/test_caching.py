"""What reruns and what does not, through the real commands, DVC and Prefect."""

import json

import pytest

from nightschool.core.workspace import MODELS, STAGES

ENABLED = [model for model in MODELS if model != "prefer"]
EVALUATIONS = [f"evaluate@{model}" for model in MODELS]
AFTER_QUANTIZE = ["evaluate@quantize", "report"]
NOTHING = {"ran": [], "cached": list(STAGES), "samples": {}}

pytestmark = pytest.mark.xdist_group("finished")


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def test_the_first_run_does_everything_and_makes_a_better_smaller_model(finished):
    first = json.loads((finished.root / "first run.json").read_text())
    assert (first["ran"], first["cached"]) == (list(STAGES), [])
    assert first["samples"]["rl"]["generated"] > 20 * 16 * 8

    models = finished.metrics()
    assert list(models) == ENABLED
    for model in models.values():
        assert model["ci95"][0] <= model["accuracy"] <= model["ci95"][1]
        assert {"n", "format_rate", "truncated_rate", "mean_tokens"} < set(model)
    assert models["quantize"]["gain_ci95"][0] > 0
    assert models["quantize"]["bytes"] < models["distill"]["bytes"] < models["base"]["bytes"]


def test_a_second_run_does_nothing_and_never_starts_prefect(finished, tmp_path):
    finished.environment["PREFECT_HOME"] = str(tmp_path / "unused")
    assert finished.status() == {}
    assert finished.run() == NOTHING
    assert not (tmp_path / "unused").exists()


def test_a_setting_reruns_what_follows_it_and_going_back_reruns_nothing(finished):
    before = finished.metrics()
    finished.set("quantize.scheme=W4A16")
    status = finished.status()
    assert status["stale"] == {"quantize": "quantize.scheme changed from W8A16 to W4A16"}
    assert list(status["waiting"]) == AFTER_QUANTIZE
    assert finished.run()["ran"] == ["quantize", *AFTER_QUANTIZE]
    after = finished.metrics()
    assert after["quantize"]["bytes"] < before["quantize"]["bytes"]

    finished.set("quantize.scheme=W8A16")
    assert finished.status() == {}
    assert finished.run() == NOTHING
    assert finished.metrics() == before

    finished.set("quantize.scheme=W4A16")
    assert "Running stage 'quantize'" not in finished("dvc", "repro").stdout
    assert finished.metrics() == after


@pytest.mark.slow
def test_editing_a_module_reruns_the_stages_that_import_it(finished):
    package = finished.own_copy_of_nightschool()
    edit(package / "compression/quantize.py", "(128, 64, 32, 16)", "(64, 32, 16)")
    status = finished.status()
    assert status["stale"] == {"quantize": "compression/quantize.py changed"}
    assert list(status["waiting"]) == AFTER_QUANTIZE
    assert finished.run()["ran"] == ["quantize", *AFTER_QUANTIZE]

    edit(package / "evaluation/report/report.html", "Nightschool report", "Report")
    assert list(finished.status()["stale"]) == ["report"]
    edit(package / "training/trainer/loop.py", "loss|grad_norm", "grad_norm|loss")
    assert list(finished.status()["stale"]) == ["synthesize", "sft", "rl", "distill", "report"]


def test_what_shapes_no_result_reruns_nothing(finished):
    package = finished.own_copy_of_nightschool()
    finished.set("runtime.batch_size=7")
    finished.append("params.yaml", "# A comment.\n")
    edit(package / "stages/sft.py", '"""The cold start', '# A comment.\n"""The first stage')
    edit(package / "config/rl.py", "steps: PositiveInt = 100", "steps: PositiveInt = 7")
    edit(package / "core/console.py", "SECONDS_BETWEEN_LINES = 30", "SECONDS_BETWEEN_LINES = 7")
    assert finished.status() == {}
    assert finished.run() == NOTHING

    edit(package / "config/compression.py", "    samples: P", "    new: int = 0\n    samples: P")
    assert list(finished.status()["stale"]) == ["quantize"]


def test_a_new_test_problem_reruns_no_training_and_is_the_only_thing_sampled(finished):
    first = json.loads((finished.root / "first run.json").read_text())
    before = sum(first["samples"]["evaluate@base"].values())
    finished.append("new.jsonl", '{"question": "1 + 2 + 3 + 4", "answer": "0"}\n')
    finished.set("data.sources=[data/raw, {path: new.jsonl, role: test}]")
    assert list(finished.status()["stale"]) == ["ingest"]
    assert finished.run("curate")["ran"] == ["ingest", "curate"]
    assert list(finished.status()["stale"]) == [*(f"evaluate@{m}" for m in ENABLED), "report"]

    done = finished.run()
    assert done["ran"] == [*EVALUATIONS, "report"]
    assert done["samples"]["evaluate@base"] == {"generated": 1, "reused": before}


def test_dvc_works_by_itself_and_agrees(finished):
    assert finished("dvc", "repro").stdout.count("Running stage") == 1  # Only pin.
    assert '"quantize" -> "evaluate@quantize"' in finished("dvc", "dag", "--dot").stdout
    shown = json.loads(finished("dvc", "metrics", "show", "--json").stdout)
    (metrics,) = shown[""]["data"].values()
    assert metrics["data"]["models"]["sft"]["accuracy"] == finished.metrics()["sft"]["accuracy"]

    finished.set("quantize.enabled=false")
    assert list(finished.status()["disabled"]) == ["quantize", "evaluate@quantize"]
    assert finished("dvc", "repro").stdout.count("Running stage") == 4
    assert list(finished.metrics()) == ENABLED[:-1]
    assert finished.run() == NOTHING


def test_deleted_outputs_come_back_from_the_cache(finished):
    (finished.root / "artifacts/sft/model/config.json").unlink()
    (finished.root / "reports/metrics.json").unlink()
    assert finished.status() == {}
    assert finished.run() == NOTHING
    assert (finished.root / "artifacts/sft/model/config.json").exists()
    assert list(finished.metrics()) == ENABLED


@pytest.mark.slow
def test_keep_accepts_a_stale_stage_and_force_reruns_only_what_it_names(finished):
    finished.set("sft.epochs=9")
    assert finished.run("--keep", "sft")["ran"] == ["report"]
    assert finished.status() == {}
    assert "<code>--keep</code>: sft." in (finished.root / "reports/report.html").read_text()
    assert finished.run("report", "--force")["ran"] == ["report"]


def test_a_failed_stage_leaves_the_earlier_outputs_whole(finished):
    weights = finished.root / "artifacts/sft/model/model.safetensors"
    before = weights.read_bytes()
    finished.set("sft.max_length=3")
    assert "Raise sft.max_length" in finished("nightschool", "run", status=2).stderr
    assert weights.read_bytes() == before
    assert list(finished.status()["stale"]) == ["sft"]
    finished.set("sft.max_length=2048")
    assert finished.run() == NOTHING


def test_the_results_can_be_looked_at(finished):
    table = finished("nightschool", "run").stdout
    assert f"{finished.metrics()['quantize']['accuracy']:.1%}" in table
    for stage, expected in {
        "ingest": "question",
        "curate": "train",
        "difficulty": "learnable",
        "synthesize": "teacher",
        "base": "wrong: ",
        "rl": "right: ",
        "report": "95% interval",
    }.items():
        assert expected in finished("nightschool", "show", stage).stdout
    answer = finished("nightschool", "ask", "1 + 2 + 3")
    assert "\\boxed{" in answer.stdout
    assert "quantize" in answer.stderr
