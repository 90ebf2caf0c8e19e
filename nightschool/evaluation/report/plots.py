"""The table behind `dvc plots`."""

import csv
from pathlib import Path

from nightschool.evaluation.report.results import RunResults


def write_plots(folder: Path, results: RunResults) -> None:
    with (folder / "models.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["model", "accuracy", "mean_tokens", "megabytes"])
        for name, model in results.models.items():
            table.writerow([name, model["accuracy"], model["mean_tokens"], model["bytes"] / 10**6])
