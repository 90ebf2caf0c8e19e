"""`nightschool gc`."""

from typing import Annotated

from typer import Option

from nightschool.core.workspace import Workspace
from nightschool.evaluation.report.figures import size

from ..api import operations


def gc(
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Free disk. The champion, the last releases and the current run stay."""
    total = operations.gc(Workspace.find(), dry_run, _print_kind).bytes
    print(f"{'Would free' if dry_run else 'Freed'} {size(total)}." if total else "Nothing to free.")


def _print_kind(what: str, count: int) -> None:
    print(f"{size(count):>10}  {what}")
