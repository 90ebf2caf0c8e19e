"""`nightschool releases`, `rollback` and `pull`. With --store they need no workspace."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from rich import box
from rich.table import Table
from typer import Argument, Option

from nightschool.core.errors import InputError
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report import figures
from nightschool.types.measure import ACCURACY, MEASURES, Measure, leading_measure

from ..api.releases import list_releases, pull_release, roll_back
from ..terminal import results, stdout_to_stderr

StoreOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="A folder or s3://…, in place of release.store.")
]


def releases(
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    store: StoreOption = None,
    repair: Annotated[
        bool, Option("--repair", help="First rebuild a lost pointer, and drop damaged releases.")
    ] = False,
) -> None:
    """List the releases, newest first."""
    found = list_releases(store or Workspace.find(), repair)
    if as_json:
        print(json.dumps(found))
        return

    listed = found.releases
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("release", min_width=22)
    table.add_column("state", no_wrap=True)
    tokens = ["tokens"] if any("mean_tokens" in each.test for each in listed) else []
    for heading in ("gate", "test", "95% interval", *tokens, "size"):
        table.add_column(heading, justify="right", no_wrap=True)
    for each in listed:
        table.add_row(each.id, each.state, *_cells(each, bool(tokens)))
        if gguf := each.gguf:
            state = "" if gguf["gate"] else "not judged"
            table.add_row("  its GGUF file", state, *_cells(gguf, bool(tokens)))
    results.print(table if listed else "No release yet. `nightschool nightly --once` makes one.")
    shown = {leading_measure(each[split]) for each in listed for split in ("gate", "test")}
    for measure in MEASURES:
        if measure in shown - {ACCURACY}:
            problems = measure.noun.format("held-out")
            print(f"{_mark(measure).strip()} marks the {measure.name}, on {problems}.")
    if latest := found.decision:
        print(printable(f"The last decision, on {latest.at[:10]}, was {latest.decision}."))
        print(printable(latest.why))


def rollback(
    release: Annotated[
        str | None, Argument(metavar="[ID]", help="By default, the one before the champion.")
    ] = None,
    store: StoreOption = None,
    load: Annotated[
        bool, Option(help="Load a form that was not tried at its release, and ask it a question.")
    ] = True,
) -> None:
    """Make an earlier release the champion."""
    with stdout_to_stderr():
        champion = roll_back(store or Workspace.find(), release, load)
    print(f"The champion is {champion}.")


def pull(
    names: Annotated[
        list[str], Argument(metavar="[ID] DIR", help="By default the champion, into a new folder.")
    ],
    store: StoreOption = None,
) -> None:
    """Fetch a release, and verify it."""
    *named, folder = names
    if len(named) > 1:
        raise InputError("Name a folder, or a release and then a folder.")
    pulled = pull_release(store or Workspace.find(), named[0] if named else None, Path(folder))
    count = len(pulled.files)
    print(f"Pulled {pulled.release} into {printable(folder)}, and verified its {count} files.")


def _cells(form: Mapping[str, Any], with_tokens: bool) -> list[str]:
    """The table's figures for one form of a release. Those that were not measured are blank."""
    cells = [_score(form["gate"]) if form["gate"] else ""]
    if test := form["test"]:
        cells += [_score(test), leading_measure(test).interval(test["ci95"])]
        if with_tokens:
            cells.append(f"{test['mean_tokens']:.0f}" if "mean_tokens" in test else "")
        cells.append(figures.size(test["bytes"]))
    return cells


def _score(scores: Mapping[str, Any]) -> str:
    measure = leading_measure(scores)
    return measure.text(scores[measure.key]) + _mark(measure)


def _mark(measure: Measure) -> str:
    """A letter that tells another measure from accuracy, since one store may hold several."""
    return "" if measure == ACCURACY else f" {measure.key[0].upper()}"
