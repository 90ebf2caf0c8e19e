"""`nightschool releases`, `rollback` and `pull`. With --store they need no workspace."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich import box
from rich.table import Table
from typer import Argument, Option

from nightschool.core.errors import InputError
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report import figures

from ..terminal import results

if TYPE_CHECKING:
    from nightschool.release.registry.registry import Registry

StoreOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="A folder or s3://…, in place of release.store.")
]


def releases(
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    store: StoreOption = None,
) -> None:
    """List the releases, newest first."""
    registry = _registry(store)
    ledger = registry.ledger()
    listed: list[dict[str, Any]] = []
    for entry in reversed(registry.present(ledger)):
        manifest = registry.manifest(entry.id)
        state = "rolled back" if entry.rolled_back else "earlier"
        listed.append(
            {"id": entry.id, "state": "champion" if entry.id == ledger.champion else state}
            | {key: manifest[key] for key in ("created", "why", "gate", "test")}
        )
    latest = registry.latest_decision()
    if as_json:
        print(json.dumps({"champion": ledger.champion, "releases": listed, "decision": latest}))
        return

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("release", min_width=22)
    table.add_column("state", no_wrap=True)
    for heading in ("gate", "test", "95% interval", "tokens", "size"):
        table.add_column(heading, justify="right", no_wrap=True)
    for each in listed:
        test = each["test"]
        table.add_row(
            each["id"],
            each["state"],
            figures.percent(each["gate"]["accuracy"]),
            figures.percent(test["accuracy"]),
            figures.interval(test["ci95"]),
            f"{test['mean_tokens']:.0f}",
            figures.size(test["bytes"]),
        )
    results.print(table if listed else "No release yet. `nightschool nightly --once` makes one.")
    if latest:
        print(printable(f"The last decision, on {latest['at'][:10]}, was {latest['decision']}."))
        print(printable(latest["why"]))


def rollback(
    release: Annotated[
        str | None, Argument(metavar="[ID]", help="By default, the one before the champion.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Make an earlier release the champion."""
    print(f"The champion is {_registry(store).rollback(release).champion}.")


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
    release = named[0] if named else registry.champion(registry.ledger())
    files = registry.pull(release, Path(folder))["files"]
    print(f"Pulled {release} into {printable(folder)}, and verified its {len(files)} files.")


def _registry(store: str | None) -> "Registry":
    from nightschool.config.settings import read_section
    from nightschool.release.registry.registry import Registry, open_store

    if store:
        return Registry(open_store(store, Path.cwd()))
    workspace = Workspace.find()
    address = read_section(workspace.params, "release").release.store
    return Registry(open_store(address, workspace.root))
