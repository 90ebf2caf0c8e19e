"""`nightschool gc`."""

from typing import Annotated

from typer import Option

from nightschool.core.workspace import Workspace
from nightschool.evaluation.report.figures import size


def gc(
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Free disk. The champion, the last releases and the current run stay."""
    from nightschool.config.settings import read_settings
    from nightschool.release.registry.registry import Registry, open_store

    from ..dvc.repo import prepare
    from ..garbage import find_garbage
    from ..lock import exclusive

    workspace = Workspace.find()
    settings = read_settings(workspace.params)
    registry = Registry(open_store(settings.release.store, workspace.root))
    with exclusive(workspace, "gc"):
        prepare(workspace)
        total = 0
        for garbage in find_garbage(workspace, settings, registry):
            total += garbage.bytes
            if not dry_run:
                garbage.remove()
            if garbage.bytes:
                print(f"{size(garbage.bytes):>10}  {garbage.what}")
    print(f"{'Would free' if dry_run else 'Freed'} {size(total)}." if total else "Nothing to free.")
