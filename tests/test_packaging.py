"""pyproject.toml lists the packages by hand, and a wheel lacks any that it leaves out."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_goes_into_the_wheel():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {"nightschool.template"}
    for package, folder in setuptools["package-dir"].items():
        if folder != ".":
            for marker in (ROOT / folder).rglob("__init__.py"):
                found.add(".".join((package, *marker.parent.relative_to(ROOT / folder).parts)))
    assert set(setuptools["packages"]) == found
