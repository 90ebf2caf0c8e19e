"""`nightschool releases`, `rollback` and `pull`. With --store they need no workspace."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich import box
from rich.table import Table
from typer import Argument, Option

from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.text import printable
from nightschool.core.workspace import GGUF, Workspace
from nightschool.evaluation.report import figures
from nightschool.types.measure import ACCURACY, MEASURES, Measure, leading_measure

from ..terminal import results, stdout_to_stderr

if TYPE_CHECKING:
    from nightschool.release.registry.ledger import Entry, Ledger
    from nightschool.release.registry.registry import Registry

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
    from nightschool.release.registry.repair import repair as repaired

    registry = _registry(store)
    for note in repaired(registry) if repair else ():
        console.print(note)
    ledger = registry.checked_ledger()
    listed = [_describe(ledger, *each) for each in registry.manifests(ledger)][::-1]
    latest = registry.latest_decision()
    if as_json:
        print(json.dumps({"champion": ledger.champion, "releases": listed, "decision": latest}))
        return

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("release", min_width=22)
    table.add_column("state", no_wrap=True)
    tokens = ["tokens"] if any("mean_tokens" in each["test"] for each in listed) else []
    for heading in ("gate", "test", "95% interval", *tokens, "size"):
        table.add_column(heading, justify="right", no_wrap=True)
    for each in listed:
        table.add_row(each["id"], each["state"], *_cells(each, bool(tokens)))
        if gguf := each["gguf"]:
            state = "" if gguf["gate"] else "not judged"
            table.add_row("  its GGUF file", state, *_cells(gguf, bool(tokens)))
    results.print(table if listed else "No release yet. `nightschool nightly --once` makes one.")
    shown = {leading_measure(each[split]) for each in listed for split in ("gate", "test")}
    for measure in MEASURES:
        if measure in shown - {ACCURACY}:
            problems = measure.noun.format("held-out")
            print(f"{_mark(measure).strip()} marks the {measure.name}, on {problems}.")
    if latest:
        print(printable(f"The last decision, on {latest['at'][:10]}, was {latest['decision']}."))
        print(printable(latest["why"]))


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
    from nightschool.config.runtime import RuntimeSettings
    from nightschool.release.trial import TrialError, try_release

    registry = _registry(store)

    def check(manifest: Mapping[str, Any]) -> dict[str, Any]:
        runtime = RuntimeSettings(engine="torch", batch_size=1)
        # Nightschool 0.1 wrote no `tried`, and its releases are rolled back to without loading.
        is_due = load and "tried" in manifest
        try:
            return try_release(registry.store, manifest, runtime) if is_due else {}
        except (TrialError, OSError) as error:  # The temporary folder may be too small.
            raise TrialError(f"{error}\nIf only this machine is at fault, add --no-load.") from None

    with stdout_to_stderr():
        ledger = registry.rollback(release, check)
    print(f"The champion is {ledger.champion}.")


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
    registry = _registry(store)
    release = named[0] if named else registry.champion(registry.checked_ledger())
    files = registry.pull(release, Path(folder))["files"]
    print(f"Pulled {release} into {printable(folder)}, and verified its {len(files)} files.")


def _describe(ledger: "Ledger", entry: "Entry", manifest: Mapping[str, Any]) -> dict[str, Any]:
    state = "rolled back" if entry.rolled_back else "earlier"
    # Older releases may have a GGUF file of which their manifests say nothing.
    unknown = {"gate": None, "test": None} if GGUF in manifest["files"] else None
    return (
        {"id": entry.id, "state": "champion" if entry.id == ledger.champion else state}
        | {key: manifest[key] for key in ("created", "why", "gate", "test")}
        | {"gguf": manifest.get("gguf", unknown), "tried": manifest.get("tried", {})}
    )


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


def _registry(store: str | None) -> "Registry":
    from nightschool.config.settings import read_section
    from nightschool.release.registry.registry import Registry, open_store

    if store:
        return Registry(open_store(store, Path.cwd()))
    workspace = Workspace.find()
    address = read_section(workspace.params, "release").release.store
    return Registry(open_store(address, workspace.root))
