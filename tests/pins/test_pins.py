import ast
import json
import os
import shutil
from dataclasses import replace
from importlib.util import find_spec
from typing import Literal, get_args, get_origin

import pytest

from nightschool.config.graders import BUILT_IN
from nightschool.config.settings import Settings, parse_settings, parse_whole
from nightschool.config.yaml import read_yaml
from nightschool.core import hashing
from nightschool.core.errors import InputError
from nightschool.core.stages import MODELS, STAGES
from nightschool.core.syntax import syntax
from nightschool.core.workspace import Workspace
from nightschool.models.warm_start import Start
from nightschool.pins.libraries import installed_versions
from nightschool.pins.parts import VERSIONED
from nightschool.pins.pins import current_pins
from nightschool.pins.start import StartLock, foundation

EVALUATIONS = {f"evaluate@{model}" for model in MODELS if model != "prefer"}
GRADING = {"ingest", "curate", "difficulty", "synthesize", "select", "rl", "merge", "quantize"}
GRADING |= EVALUATIONS
EXACT = {"path": "more.csv", "role": "benchmark", "grader": "exact"}
BENCHMARK = {"data": {"sources": ["data/raw", EXACT]}}
PYTHON = {"prompt": {"tools": {"python": {}}}}
OFF = {"prefer", "evaluate@prefer", "scorer", "search"}


@pytest.fixture
def workspace(smoke, tmp_path):
    root = shutil.copytree(smoke, tmp_path / "w")
    (root / "more.csv").touch()
    return Workspace(root)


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
        ({"prefer": {"enabled": True}}, {"prefer", "evaluate@prefer"}),
        ({"scorer": {"epochs": 9}, "search": {"samples": 3}}, set()),
        ({"select": {"enabled": False}}, {"select"}),
        ({"distill": {"student": "models/base"}}, {"distill"}),
        ({"evaluate": {"baselines": ["models/teacher"]}}, {"evaluate@base"}),
        ({"sft": {"dev_every": 5}}, {"sft"}),
        ({"seed": 1}, set(STAGES) - OFF - {"ingest", "curate", "quantize", "report"}),
    ],
)
def test_a_setting_is_pinned_by_the_stages_that_read_it(change, stages, workspace):
    assert differing(pins(workspace), pins(workspace, **change)) == stages


@pytest.mark.parametrize("stage", ["difficulty", "synthesize", "select", "rl"])
def test_the_settings_of_a_disabled_stage_do_not_matter(stage, workspace):
    off = {"enabled": False}
    assert pins(workspace, **{stage: off}) == pins(workspace, **{stage: off | {"max_tokens": 99}})


@pytest.mark.parametrize(
    ("file", "text", "stages"),
    [
        ("models/teacher/config.json", "{}", {"synthesize"}),
        ("models/base/config.json", "{}", {"reference", "evaluate@quantize"}),
        ("data/raw/more.csv", "question,answer\n", {"ingest"}),
        ("expectations.yaml", "traces: [{type: expect_column_to_exist}]", {"synthesize"}),
    ],
)
def test_a_file_is_pinned_by_its_reader(file, text, stages, workspace):
    before = pins(workspace)
    (workspace.root / file).write_text(text)
    assert differing(before, pins(workspace)) == stages


def test_the_scorer_is_pinned_by_rl_only_if_rl_uses_it(workspace):
    def with_scorer(rl, **changes):
        values = read_yaml(workspace.params) | {"scorer": {"enabled": True, **changes}, "rl": rl}
        found = current_pins(workspace, parse_whole(values, "test"))
        return {path.stem: text for path, text in found.items()}

    reward = {"rewards": {"verifier": {"scorer": True}}}
    assert differing(with_scorer({}), with_scorer({}, epochs=9)) == {"scorer"}
    assert differing(with_scorer(reward), with_scorer(reward, epochs=9)) == {"scorer", "rl"}
    assert differing(with_scorer({}), with_scorer(reward)) == {"rl"}
    assert set(STAGES["scorer"].inputs) <= set(STAGES["rl"].inputs)


def test_a_baselines_weights_are_pinned_where_it_is_evaluated(workspace):
    shutil.copytree(workspace.root / "models/teacher", workspace.root / "rival")
    before = pins(workspace, evaluate={"baselines": ["rival"]})
    (workspace.root / "rival/config.json").write_text("{}")
    assert differing(before, pins(workspace, evaluate={"baselines": ["rival"]})) == {
        "evaluate@base"
    }


@pytest.mark.parametrize(("teacher", "stages"), [(None, {"synthesize"}), ("models/base", set())])
def test_the_base_models_template_is_pinned_where_it_teaches(teacher, stages, workspace):
    changes = {"prompt": {"chat_template": "chat.jinja"}, "synthesize": {"teacher": teacher}}
    (workspace.root / "chat.jinja").write_text("{{ messages }}")
    before = pins(workspace, **changes)
    (workspace.root / "chat.jinja").write_text("{{ messages }}!")
    timed = "evaluate@quantize"  # It times the base model.
    assert differing(before, pins(workspace, **changes)) == {"reference", timed, *stages}


def test_sft_follows_the_dev_split_only_if_it_reads_it(workspace):
    checking = {"sft": {"dev_every": 5}}
    before = pins(workspace, **checking)
    assert "grader math" in json.loads(before["sft"])["versions"]
    fewer = {"curate": {"splits": {"dev": 0.05}}}
    assert differing(before, pins(workspace, **checking, **fewer)) == {"curate", "sft"}
    assert differing(pins(workspace), pins(workspace, **fewer)) == {"curate"}
    (workspace.root / "data/raw/more.csv").write_text("question,answer\n")
    assert differing(before, pins(workspace, **checking)) == {"ingest", "sft"}


def test_a_start_is_pinned_by_the_stages_that_it_changes_and_only_when_asked_for(workspace):
    warm, cold = {"model": {"start": "champion"}}, pins(workspace)
    before = pins(workspace, **warm)
    assert differing(cold, before) == {"report"}
    champion = Start("20270101-000000-abcdef", "a table", "a policy")
    StartLock(champion).write(workspace)
    assert differing(before, pins(workspace, **warm)) == {"curate"}
    settings = parse_settings(read_yaml(workspace.params), "test")
    StartLock(champion, champion, foundation=foundation(workspace, settings)).write(workspace)
    other = {"model": {"start": "champion", "name": "models/teacher"}}
    assert having(workspace, "start", "release", **other) == {"curate"}
    training = {"sft", "select", "rl", "merge", "distill"}
    assert differing(before, after := pins(workspace, **warm)) == {"curate", *training}
    more = {"model": {"start": "champion", "replay": 0.5}}
    assert differing(after, pins(workspace, **more)) == {"report", *training}
    assert pins(workspace) == cold


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"format": 1}',
        '{"format": 1, "champion": {"release": "../x", "trained": ""}, "start": null, '
        '"problems": "", "night": 0, "foundation": {}}',
    ],
)
def test_a_damaged_start_lock_is_refused(text, workspace):
    workspace.start_lock.write_text(text)
    with pytest.raises(InputError, match=r"start.lock is damaged. Delete it"):
        pins(workspace, model={"start": "champion"})


def test_pins_are_the_same_in_another_place(smoke, workspace):
    assert pins(workspace) == pins(Workspace(smoke))


def pinned(workspace, field, **changes):
    found = pins(workspace, **changes)
    return {stage: json.loads(text).get(field, {}) for stage, text in found.items()}


def having(workspace, field, name, **changes):
    return {stage for stage, found in pinned(workspace, field, **changes).items() if name in found}


def test_a_stage_pins_only_the_libraries_that_it_uses(workspace):
    assert having(workspace, "libraries", "trl") == {"sft", "rl", "distill"}
    assert having(workspace, "libraries", "llmcompressor") == {"quantize"}
    assert having(workspace, "libraries", "math-verify") == GRADING
    assert having(workspace, "libraries", "sqlglot") == set()
    assert "+" not in pinned(workspace, "libraries")["sft"]["torch"]


@pytest.mark.parametrize(
    ("part", "change", "stages"),
    [
        ("stage sft", {}, {"sft"}),
        ("stage evaluate", {}, EVALUATIONS),
        ("grader math", {}, GRADING),
        ("grader math", {"distill": {"method": "text"}}, GRADING | {"distill"}),
        ("grader math", {"difficulty": {"enabled": False}}, GRADING - {"difficulty"}),
        ("grader exact", {}, set()),
        ("grader exact", BENCHMARK, {"ingest", "curate"} | EVALUATIONS),
        ("local sampler", {}, GRADING - {"ingest", "curate"}),
        ("rl.method dapo", {}, {"rl"}),
        ("rl.method gspo", {}, set()),
        ("rl.select history", {"rl": {"select": "history"}}, {"rl"}),
        ("merge.method ties", {}, {"merge"}),
        ("quantize.gguf", {}, {"quantize"}),
        ("quantize.gguf", {"quantize": {"gguf": None}}, set()),
        ("tool python", {}, set()),
        ("tool python", PYTHON, GRADING - {"ingest", "curate"} | {"sft", "distill"}),
    ],
)
@pytest.mark.parametrize("marker", [", pins: 2", ""], ids=["new", "made by 0.1"])
def test_a_raised_version_changes_the_pins_of_its_users(
    part, change, stages, marker, workspace, monkeypatch
):
    graph = workspace.root / "dvc.yaml"
    graph.write_text(graph.read_text().replace(", pins: 2", marker))
    before = pins(workspace, **change)
    changes = (*VERSIONED[part].changes, "It is better.")
    monkeypatch.setitem(VERSIONED, part, replace(VERSIONED[part], changes=changes))
    assert differing(before, pins(workspace, **change)) == stages


def test_a_benchmark_with_its_own_grader_retrains_nothing(workspace):
    changed = differing(pins(workspace), pins(workspace, **BENCHMARK))
    assert changed == {"ingest", "curate"} | EVALUATIONS


def test_every_choice_of_grader_and_method_declares_a_version():
    choices = {f"grader {name}" for name in BUILT_IN}
    for section, field in Settings.model_fields.items():
        for key in {"method", "select"} & set(getattr(field.annotation, "model_fields", ())):
            hint = field.annotation.model_fields[key].annotation
            values = get_args(hint if get_origin(hint) is Literal else get_args(hint)[0])
            choices |= {f"{section}.{key} {value}" for value in values}
    assert "quantize.method awq" in choices
    assert choices <= set(VERSIONED)


def test_every_declared_library_is_installed_and_every_package_exists():
    for part in VERSIONED.values():
        assert None not in installed_versions(part.libraries).values()
        assert not part.package or find_spec(part.package)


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
