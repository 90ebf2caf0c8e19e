"""Checking that every node has the same Nightschool code and libraries as this machine."""

from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import nightschool
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest

Versions = dict[str, str]
"""The version of each installed package, by its name."""

CODE = "Nightschool's code"
LIBRARIES = (
    "torch",
    "transformers",
    "tokenizers",
    "compressed-tensors",
    "datasets",
    "accelerate",
    "trl",
    "peft",
    "ray",
)
"""The packages that must match. vLLM need not, since the driver's machine may have no GPU."""


@cache
def installed() -> Versions:
    """The versions on this machine, without build suffixes such as `+cpu`."""
    versions = {CODE: _code()}
    for name in (*LIBRARIES, "vllm"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name).partition("+")[0]
    return versions


def check_versions(address: str, theirs: Versions) -> None:
    differences = [
        f"{name} is {theirs.get(name, 'missing')} there and {ours} here"
        for name, ours in installed().items()
        if name != "vllm" and theirs.get(name) != ours
    ]
    if differences:
        raise InputError(
            f"The node {address} differs from this machine: {'; '.join(differences)}. "
            "Install the same Nightschool, with its constraints.txt, on every node."
        )


def _code() -> str:
    """A hash of Nightschool's source, without flows, stages and template, whose location varies."""
    package = Path(nightschool.__file__).parent
    files = {file.relative_to(package): file for file in sorted(package.rglob("*.py"))}
    library = [name for name in files if name.parts[0] not in ("flows", "stages", "template")]
    return digest([files[name].read_text(encoding="utf-8") for name in library])[:8]
