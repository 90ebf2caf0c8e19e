import ast
import json
import os
import shutil

import pytest

from nightschool.config.settings import parse_settings
from nightschool.config.yaml import read_yaml
from nightschool.core import hashing
from nightschool.core.plugins import syntax
from nightschool.core.workspace import MODELS, STAGES, Workspace
from nightschool.pins.code import reachable_code
from nightschool.pins.pins import current_pins

EVALUATIONS = {f"evaluate@{model}" for model in MODELS if model != "prefer"}
TRAINING = {"synthesize", "sft", "rl", "distill"}
OFF = {"prefer", "evaluate@prefer"}


@pytest.fixture
def workspace(smoke, tmp_path):
    return Workspace(shutil.copytree(smoke, tmp_path / "w"))


def pins(workspace, **changes):
    values = read_yaml(workspace.params)
    for section, change in changes.items():
        values[section] = values.get(section, {}) | change if isinstance(change, dict) else change
    found = current_pins(workspace, parse_settings(values, "test"))
    return {path.stem: text for path, text in found.items()}


def differing(before, after):
    return {stage for stage in before if before[stage] != after[stage]}


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ({"runtime": {"batch_size": 1}}, set()),
        ({"sft": {"max_length": 2048}}, set()),
        ({"sft": {"epochs": 9}}, {"sft"}),
        ({"evaluate": {"max_tokens": 9}}, EVALUATIONS),
        ({"rl": {"enabled": False}}, {"rl", "evaluate@rl"}),
        ({"prefer": {"enabled": True}}, OFF),
        ({"distill": {"student": "models/base"}}, {"distill"}),
        ({"seed": 1}, set(STAGES) - OFF - {"ingest", "curate", "quantize", "report"}),
    ],
)
def test_a_setting_is_pinned_by_the_stages_that_read_it(change, stages, workspace):
    assert differing(pins(workspace), pins(workspace, **change)) == stages


@pytest.mark.parametrize("stage", ["difficulty", "synthesize", "rl"])
def test_the_settings_of_a_disabled_stage_do_not_matter(stage, workspace):
    off = {"enabled": False}
    assert pins(workspace, **{stage: off}) == pins(workspace, **{stage: off | {"max_tokens": 99}})


@pytest.mark.parametrize(
    ("file", "text", "stages"),
    [
        ("models/teacher/config.json", "{}", {"synthesize"}),
        ("models/base/config.json", "{}", {"reference"}),
        ("data/raw/more.csv", "question,answer\n", {"ingest"}),
        ("expectations.yaml", "traces: [{type: expect_column_to_exist}]", {"synthesize"}),
    ],
)
def test_a_file_is_pinned_by_its_reader(file, text, stages, workspace):
    before = pins(workspace)
    (workspace.root / file).write_text(text)
    assert differing(before, pins(workspace)) == stages


def test_pins_are_the_same_in_another_place(smoke, workspace):
    assert pins(workspace) == pins(Workspace(smoke))


def test_a_stage_pins_only_the_libraries_that_it_imports(workspace):
    libraries = {
        stage: json.loads(text).get("libraries", {}) for stage, text in pins(workspace).items()
    }
    assert {stage for stage in libraries if "trl" in libraries[stage]} == TRAINING
    assert {stage for stage in libraries if "llmcompressor" in libraries[stage]} == {"quantize"}
    assert "math-verify" in libraries["rl"]
    assert "+" not in libraries["sft"]["torch"]


@pytest.mark.parametrize("stage", sorted({stage.partition("@")[0] for stage in STAGES} | {"pin"}))
def test_no_stage_imports_dvc_or_prefect(stage):
    libraries = reachable_code(f"nightschool.stages.{stage}").libraries
    assert libraries
    assert not libraries & {"dvc", "prefect"}
    assert "torch" not in libraries or stage not in ("pin", "ingest", "curate", "report")


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ('"""Module."""\ndef f(x = 0):  # Why.\n    """Doc."""\n\n    return (\'a\')', True),
        ('def f(x=0): return "b"', False),
        ('def f(x=0.0): return "a"', False),
        ('def f(x=None): return "a"', False),
        ('def f(x): return "a"', False),
    ],
)
def test_only_what_runs_is_hashed(other, same):
    assert (syntax(ast.parse('def f(x=0): return "a"')) == syntax(ast.parse(other))) == same


def test_a_remembered_hash_is_dropped_when_the_file_is_rewritten(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "SETTLE_SECONDS", -1)
    file = tmp_path / "weights"
    file.write_bytes(b"a" * 2**21)
    first, times = hashing.FileHashes(tmp_path)(file), file.stat()
    assert first in (tmp_path / "file_hashes.json").read_text()

    while file.stat().st_ctime_ns == times.st_ctime_ns:
        file.write_bytes(b"b" * 2**21)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert hashing.FileHashes(tmp_path)(file) != first


def test_the_users_pairs_are_pinned(workspace):
    prefer = {"enabled": True, "pairs": "pairs.csv"}
    (workspace.root / "pairs.csv").write_text("prompt,chosen,rejected\na,b,c\n")
    before = pins(workspace, prefer=prefer)
    (workspace.root / "pairs.csv").write_text("prompt,chosen,rejected\na,b,cd\n")
    assert differing(before, pins(workspace, prefer=prefer)) == {"prefer"}
