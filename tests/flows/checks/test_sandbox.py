import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.flows.checks.doubt import DoubtError
from nightschool.flows.checks.machine import check_sandbox

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(("unsafe", "error"), [(False, InputError), (True, DoubtError)])
def test_the_python_tool_needs_a_sandbox_too(tmp_path, monkeypatch, unsafe, error):
    monkeypatch.setenv("PATH", str(tmp_path))
    prompt = {"tools": {"python": {"unsafe_no_sandbox": unsafe}}}
    with pytest.raises(error, match=r"prompt\.tools\.python"):
        check_sandbox(Settings(model={"name": "a/b"}, data={"sources": ["a.csv"]}, prompt=prompt))


@pytest.mark.slow
@pytest.mark.parametrize(("unsafe", "verdict"), [(False, "failed"), (True, "warning")])
def test_doctor_says_when_programs_have_no_sandbox(tmp_path, unsafe, verdict):
    shutil.copy(ROOT / "dvc.yaml", tmp_path)
    source = {"path": "a.jsonl", "grader": "code", "code": {"unsafe_no_sandbox": unsafe}}
    settings = {"model": {"name": "./absent"}, "data": {"sources": [source]}}
    (tmp_path / "params.yaml").write_text(json.dumps(settings))
    done = subprocess.run(
        [Path(sys.executable).with_name("nightschool"), "doctor"],
        cwd=tmp_path,
        env={"PATH": str(tmp_path), "HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert [verdict, "sandbox"] in [line.split()[:2] for line in done.stdout.splitlines()]
