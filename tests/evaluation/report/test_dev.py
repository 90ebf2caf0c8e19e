"""The figures on dev, by which a user tunes."""

from statistics import fmean

import pytest

from nightschool.core.records import amend_manifest
from nightschool.data.tables import ANSWERS, PROBLEMS, read_rows, write_rows


def table(run, model, name="dev"):
    return run.workspace.artifacts(f"evaluate@{model}") / f"{name}.parquet"


def test_they_are_those_of_the_dev_split_which_the_other_table_leaves_out(first_report):
    metrics, dev = first_report.json(), read_rows(first_report.workspace.split("dev"))
    assert list(metrics["dev"]) == list(metrics["models"])
    for model, figures in metrics["dev"].items():
        rows, others = (read_rows(table(first_report, model, each)) for each in ("dev", "answers"))
        assert [row["id"] for row in rows] == [row["id"] for row in dev]
        assert figures.keys() == metrics["models"][model].keys()
        assert figures["accuracy"] == pytest.approx(fmean(r["correct"] for r in rows), abs=1e-4)
        assert {row["split"] for row in others} == {"test", "benchmark"}
        manifest = first_report.json(f"artifacts/evaluate/{model}/manifest.json")
        assert manifest["counts"]["problems"] == len(others)


def test_they_do_not_depend_on_the_test_split(run):
    before, test = run.json(), run.workspace.split("test")
    write_rows(test, [row | {"answer": "-1"} for row in read_rows(test)[:9]], PROBLEMS)
    run("evaluate@base evaluate@sft report", "evaluate.scaling={}")
    assert run.json()["models"]["sft"]["accuracy"] == 0 < before["models"]["sft"]["accuracy"]
    assert run.json()["dev"] == before["dev"]


def test_kept_evaluations_without_the_same_dev_answers_still_give_a_report(run):
    def dev_figures():
        run("report")
        assert run.json()["models"] == models
        return run.json().get("dev")

    models, base = run.json()["models"], table(run, "base")
    amend_manifest(base.parent, kept=True)
    write_rows(base, read_rows(base)[1:], ANSWERS)
    assert dev_figures() is None

    base.unlink()
    ((name, figures),) = dev_figures().items()
    assert (name, "gain_ci95" in figures) == ("sft", False)

    table(run, "sft").unlink()
    assert dev_figures() is None
    assert "On dev" not in (run.root / "reports/report.html").read_text()
