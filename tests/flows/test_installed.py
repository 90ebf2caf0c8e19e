"""Nightschool installed outside its checkout, in an environment of its own."""

import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
UV = str(Path(sys.executable).with_name("uv"))


@pytest.mark.acceptance
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_init_and_run_work(origin, empty):
    requirement = f"nightschool @ git+{REPOSITORY.as_uri()}"
    if origin == "wheel":
        empty("git", "clone", "--quiet", str(REPOSITORY), "clone")
        empty(UV, "build", "--wheel", "clone", "--out-dir", "dist")
        requirement = str(next(empty.root.glob("dist/*.whl")))
    empty(UV, "venv", "--python", sys.executable, "env")
    pins = ["--constraints", str(REPOSITORY / "constraints.txt")]
    empty(UV, "pip", "install", "--python", "env", "--compile-bytecode", *pins, requirement)
    installed = {path.name for path in empty.root.glob("env/lib/*/site-packages/*")}
    assert "nightschool" in installed
    assert not installed & {"flows", "stages"}

    nightschool = str(empty.root / "env/bin/nightschool")
    empty.environment["PATH"] = "/usr/bin:/bin"
    empty(nightschool, "init", "quickstart")
    assert (empty.root / "quickstart/data/raw/train.jsonl").exists()
    empty(nightschool, "init", "w", "--recipe", "smoke")
    empty.root /= "w"
    empty(nightschool, "run")
    assert empty.metrics()["quantize"]["gain_ci95"][0] > 0
