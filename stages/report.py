"""Score every model on the test split, and write metrics.json and the page."""

import json

from nightschool.config.general import ModelSettings
from nightschool.data.tables import read_rows
from nightschool.errors import InputError
from nightschool.manifest import read_manifest, replace_text, write_manifest
from nightschool.report.metrics import in_split, scores, scores_by
from nightschool.report.page import render
from nightschool.workspace import MODELS, STAGES, Workspace


def run(workspace: Workspace, model: ModelSettings) -> None:
    manifests = {s: read_manifest(workspace.artifacts(s)) for s in STAGES if s != "report"}
    answers = {
        name: read_rows(workspace.artifacts(f"evaluate@{name}") / "answers.parquet")
        for name in MODELS
        if manifests[f"evaluate@{name}"]["pin"]["enabled"]
    }
    if len({tuple(row["id"] for row in rows) for rows in answers.values()}) > 1:
        raise InputError(
            "The models were not all asked the same problems, so they cannot be compared. "
            "Run `nightschool run evaluate --force`."
        )

    models = scores(in_split(answers, "test"))
    for name, figures in models.items():
        figures["bytes"] = manifests[f"evaluate@{name}"]["bytes"]
    metrics: dict[str, object] = {"models": models}
    if benchmarks := scores_by(in_split(answers, "benchmark"), lambda row: [row["source"]]):
        metrics["benchmarks"] = benchmarks

    replace_text(workspace.reports / "metrics.json", json.dumps(metrics, indent=2) + "\n")
    replace_text(workspace.reports / "report.html", render(model.name, models, answers, manifests))
    write_manifest(workspace.output("report"), {"models": len(models)})
