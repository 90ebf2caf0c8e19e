"""Compare the models, and write the metrics, the plots, the model card and the page."""

import json
from pathlib import PurePath

from nightschool.config.general import ModelSettings
from nightschool.core.records import replace_text, write_manifest, write_record
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report.breakdowns import groupings
from nightschool.evaluation.report.model_card import card
from nightschool.evaluation.report.page import render
from nightschool.evaluation.report.plots import write_plots
from nightschool.evaluation.report.results import RunResults
from nightschool.evaluation.report.verdict import headline


def run(workspace: Workspace, model: ModelSettings) -> None:
    results = RunResults.gather(workspace, model.name)
    groups = groupings(results)
    last = list(results.metrics["models"])[-1]
    title = f"{PurePath(model.name).name}, after {last}"

    folder = workspace.output("report")
    write_record(folder / "groups.json", groups)
    write_plots(folder, results)
    readme = card(workspace, results.settings, last, results.metrics, title, headline(results))
    replace_text(folder / "README.md", readme)
    replace_text(workspace.reports / "metrics.json", json.dumps(results.metrics, indent=2) + "\n")
    replace_text(workspace.reports / "report.html", render(results, groups))
    write_manifest(folder, {"models": len(results.metrics["models"])})
