"""What reruns and what does not, through the real commands, DVC and Prefect."""

import json

import pytest

from nightschool.core.records import read_manifest
from nightschool.core.stages import MODELS, STAGES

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
    select, rl = (read_manifest(finished.root / "artifacts" / name) for name in ("select", "rl"))
    assert rl["counts"]["problems"] == select["counts"]["learnable"]
    assert "the model that RL starts from" in (finished.root / "reports/report.html").read_text()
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


@pytest.mark.slow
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
def test_a_raised_version_reruns_the_stages_that_use_it_and_says_why(finished):
    table = finished.own_copy_of_nightschool() / "core/versions.py"
    edit(table, '"quantize.method awq": Part(', '"quantize.method awq": Part(changes=("New.",)')
    assert finished.status() == {}

    edit(table, 'method rtn": Part(', 'method rtn": Part(changes=("Ties round to even.",)')
    status = finished.status()
    why = "quantize.method rtn is now version 2: Ties round to even"
    assert status["stale"] == {"quantize": why}
    assert list(status["waiting"]) == AFTER_QUANTIZE
    assert finished.run()["ran"] == ["quantize", "report"]  # The model came out the same.


@pytest.mark.acceptance
def test_in_a_checkout_editing_a_module_makes_the_stages_that_import_it_stale(finished):
    package = finished.become_a_checkout()
    finished.set("difficulty.enabled=false")

    def pins():
        finished.status()
        return {path.stem: path.read_text() for path in finished.root.glob("artifacts/pin/*")}

    def changed_by(file, old, new):
        before = pins()
        edit(package / file, old, new)
        return {stage for stage, text in pins().items() if text != before[stage]}

    assert changed_by("stages/sft.py", '"too_long"', '"long"') == {"sft"}
    assert changed_by("stages/sft.py", "\ndef run", "\n# A comment.\ndef run") == set()
    assert changed_by("compression/quantize.py", '"FP8_DYNAMIC"', '"FP8"') == {"quantize"}
    assert changed_by("evaluation/report/report.html", "Nightschool report", "Report") == {"report"}
    assert changed_by("grading/exact.py", "different text", "other text") == set()
    assert changed_by("grading/judge.py", "\nPENDING", "\nEDITED = True\nPENDING") == set()
    assert changed_by("grading/plugin.py", "an empty response", "nothing") == set()
    assert changed_by("config/stages/merge_grid.py", '"dare_ties")', '"dare")') == {
        "merge",
        "report",
    }


def test_what_shapes_no_result_reruns_nothing(finished):
    package = finished.own_copy_of_nightschool()
    finished.set("runtime.batch_size=7", "sft.max_length=2048")
    finished.append("params.yaml", "# A comment.\n")
    edit(package / "grading/sql/grader.py", "different rows", "other rows")
    edit(package / "stages/sft.py", "\ndef run", "\nREFACTORED = True\ndef run")
    edit(
        package / "config/stages/compression.py",
        "    samples: P",
        "    new: int = 0\n    samples: P",
    )
    assert finished.status() == {}
    assert finished.run() == NOTHING

    edit(package / "config/stages/rl.py", "dev_every: NonNegativeInt = 20", "dev_every: int = 7")
    assert finished.status()["stale"] == {"rl": "rl.dev_every changed from 20 to 7"}


@pytest.mark.slow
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


@pytest.mark.slow
def test_dvc_works_by_itself_and_agrees(finished):
    assert finished("dvc", "repro").stdout.count("Running stage") == 1  # Only pin.
    assert '"quantize" -> "evaluate@quantize"' in finished("dvc", "dag", "--dot").stdout
    shown = json.loads(finished("dvc", "metrics", "show", "--json").stdout)
    (metrics,) = shown[""]["data"].values()
    assert metrics["data"]["models"]["sft"]["accuracy"] == finished.metrics()["sft"]["accuracy"]

    finished.set("quantize.enabled=false")
    assert list(finished.status()["disabled"]) == ["quantize", "evaluate@quantize"]
    assert finished("dvc", "repro").stdout.count("Running stage") == 6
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


@pytest.mark.slow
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
        "select": "left out",
        "base": "wrong: ",
        "rl": "right: ",
        "report": "95% interval",
    }.items():
        assert expected in finished("nightschool", "show", stage).stdout
    answer = finished("nightschool", "ask", "1 + 2 + 3")
    assert "\\boxed{" in answer.stdout
    assert answer.stderr == "Asking the quantize model.\n"
