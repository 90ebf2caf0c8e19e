"""The platforms that the Makefile accepts, and the bounds in pyproject.toml."""

import ast
import platform
import runpy
import subprocess
import sys
import tomllib
from importlib.metadata import distributions, version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "scripts/check_platform.py"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture
def fault_on(monkeypatch):
    def fault_on(system="Linux", machine="x86_64", python="3.12.1", macos="", glibc="2.28"):
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "machine", lambda: machine)
        monkeypatch.setattr(platform, "python_version", lambda: python)
        monkeypatch.setattr(platform, "mac_ver", lambda: (macos, ("", "", ""), machine))
        monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
        return runpy.run_path(SCRIPT)["fault"]()

    return fault_on


@pytest.mark.parametrize(
    ("here", "said"),
    [
        ({"system": "Darwin", "macos": "15.1"}, "Apple silicon"),
        ({"system": "Darwin", "machine": "arm64", "macos": "13.7.2"}, "macOS 14 or newer"),
        ({"system": "Windows"}, "WSL"),
        ({"glibc": "2.17"}, "glibc 2.28"),
        ({"python": "3.9.6"}, "PYTHON="),
        ({"python": "3.15.0rc1"}, "3.11 to 3.14"),
    ],
)
def test_a_platform_without_wheels_is_refused_with_the_reason(here, said, fault_on):
    assert said in fault_on(**here)


@pytest.mark.parametrize("macos", ["14", "14.0", "26.1", ""])
def test_apple_silicon_is_accepted(macos, fault_on):
    assert not fault_on("Darwin", "arm64", macos=macos)


def test_the_check_and_pyproject_allow_the_pythons_that_the_libraries_do(fault_on):
    ours = SpecifierSet(PROJECT["requires-python"])
    pythons = [f"3.{minor}.0" for minor in range(6, 20)]
    assert [each for each in pythons if not fault_on(python=each)] == list(ours.filter(pythons))
    needed = {Requirement(each).name for each in PROJECT["dependencies"]}
    for library in (each for name in needed for each in distributions(name=name)):
        theirs = SpecifierSet(library.metadata.get("Requires-Python", ""))
        assert list(ours.filter(pythons))[-1] in theirs, library.name


def test_an_old_python_can_read_the_check():
    assert ast.parse(SCRIPT.read_text(), feature_version=(3, 7))


def test_make_stops_before_it_makes_an_environment(tmp_path):
    (tmp_path / "scripts").symlink_to(SCRIPT.parent)
    (tmp_path / "sitecustomize.py").write_text(
        "import platform\nplatform.python_version = lambda: '3.15.0'\n"
    )
    python = f"PYTHON=env PYTHONPATH=. '{sys.executable}'"
    command = ["make", "--file", ROOT / "Makefile", python, ".venv/bin/uv"]
    made = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert made.returncode
    assert "this is 3.15.0" in made.stderr
    assert not (tmp_path / ".venv").exists()


def test_dvc_is_held_to_the_minor_release_whose_private_names_are_tested():
    (dvc,) = [each for each in map(Requirement, PROJECT["dependencies"]) if each.name == "dvc"]
    tested = Version(version("dvc"))
    assert tested in dvc.specifier
    assert f"{tested.major}.{tested.minor + 1}" not in dvc.specifier
