"""The table behind `dvc plots`."""

import csv
from pathlib import Path

from nightschool.evaluation.report.results import RunResults


def write_plots(folder: Path, results: RunResults) -> None:
    with (folder / "models.csv").open("w", newline="") as file:
        # dvc.yaml plots `accuracy`, which stays empty where another measure leads.
        columns = ["model", "accuracy", "mean_tokens", "megabytes", results.measure.key]
        table = csv.DictWriter(file, dict.fromkeys(columns), extrasaction="ignore")
        table.writeheader()
        for name, model in results.models.items():
            table.writerow(model | {"model": name, "megabytes": model["bytes"] / 10**6})
