"""The installed versions of the libraries that can change a stage's result."""

from collections.abc import Iterable
from functools import cache
from importlib import metadata


def installed_versions(distributions: Iterable[str]) -> dict[str, str | None]:
    return {name: _version(name) for name in sorted(set(distributions))}


@cache
def _version(distribution: str) -> str | None:
    """The version without its build suffix, so that 2.14.0+cpu matches 2.14.0+cu130 on a node."""
    try:
        return metadata.version(distribution).partition("+")[0]
    except metadata.PackageNotFoundError:
        return None
