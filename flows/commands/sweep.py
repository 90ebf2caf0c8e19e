"""`nightschool sweep`."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report.tables import Table
from nightschool.types.measure import Measure, leading_measure

from ..terminal import drawn, results

if TYPE_CHECKING:
    from ..sweep.results import Sweep


def sweep(
    grid: Annotated[
        list[str],
        Argument(
            metavar="KEY=A,B...", help="Such as sft.learning_rate=1e-5,1e-4. Values are YAML."
        ),
    ],
    model: Annotated[
        str | None,
        Option(metavar="STAGE", help="Rank this stage's model, and not the one to be released."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the ranking as JSON.")] = False,
) -> None:
    """Try each combination of settings, and rank them on dev."""
    from ..sweep.grid import parse_grid
    from ..sweep.run import run_sweep

    done = run_sweep(Workspace.find(), parse_grid(grid), model)
    if as_json:
        print(json.dumps(done.as_json()))
    else:
        print_ranking(done)


def print_ranking(done: "Sweep") -> None:
    best = done.runs[0].dev or {}
    measure = leading_measure(best)
    results.print("", drawn(_table(done, measure)), "")
    models = " or ".join(dict.fromkeys(run.model for run in done.runs))
    lines = [
        *(f"{run.name} failed: {run.error}" for run in done.runs if run.error),
        f"Ranked by the {measure.name} of the {models} model, on "
        f"{measure.problems(best['n'], 'dev')}.",
        _verdict(done),
        "To adopt the best, whose stages `nightschool run` then restores from the cache:",
        f"  {done.adopt}",
    ]
    for line in lines:
        results.print(printable(line), soft_wrap=True)


def _table(done: "Sweep", measure: Measure) -> Table:
    from nightschool.config.editing import assignment

    keys = [
        key
        for key, best in done.settings.items()
        if any(r.settings[key] != best for r in done.runs)
    ]
    rows = []
    for run in done.runs:
        values = (printable(assignment(key, run.settings[key]).partition("=")[2]) for key in keys)
        scores = ["failed", "", ""]
        if run.dev:
            gain = "" if run.name == done.best else measure.gain(run.gain_ci95)
            scores = [measure.text(run.dev[measure.key]), measure.interval(run.dev["ci95"]), gain]
        rows.append([run.name, *values, *scores])
    headings = ["name", *keys, measure.heading, "95% interval", "gain on best"]
    return Table("", headings, rows, text_columns=1 + len(keys))


def _verdict(done: "Sweep") -> str:
    if close := done.too_close:
        others = " or ".join(close)
        return f"The best, {done.best}, cannot be told from {others} on these problems."
    if any(run.dev for run in done.runs[1:]):
        return f"The best, {done.best}, is ahead of every other by more than chance."
    return f"{done.best} has no other run to be compared with."
