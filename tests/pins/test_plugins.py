"""The user's code and the models that grade. A grader reaches later stages in its problems."""

import shutil

import pytest

from nightschool.config.editing import edited
from nightschool.config.settings import read_settings
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.pins.pins import current_pins

SETTINGS = [
    "data.sources=[{path: data/raw, grader: 'grader.py:f'},"
    " {path: more.csv, grader: judge, judge: {model: models/judge}}]",
    "rl.rewards={mine: {function: 'reward.py:f'}, liked: {model: models/reward}}",
]


@pytest.fixture
def workspace(smoke, tmp_path):
    root = shutil.copytree(smoke, tmp_path / "w")
    for file in ("grader.py", "reward.py", "shared.py"):
        (root / file).write_text("import shared\ndef f(problem, response): ...\n")
    for model in ("judge", "reward"):
        shutil.copytree(root / "models/base", root / "models" / model)
    (root / "more.csv").touch()
    return Workspace(root)


def pins(workspace, *changes):
    workspace.params.write_text(edited(workspace.params, [*SETTINGS, *changes]))
    found = current_pins(workspace, read_settings(workspace.params))
    return {(path.stem, text) for path, text in found.items()}


@pytest.mark.parametrize(
    ("file", "added", "stages"),
    [
        ("grader.py", "x = 1", {"ingest"}),
        ("reward.py", "x = 1", {"rl"}),
        ("shared.py", "x = 1", {"ingest", "rl"}),
        ("shared.py", "# x = 1", set()),
        ("models/judge/config.json", " ", {"ingest"}),
        ("models/reward/config.json", " ", {"rl"}),
    ],
)
def test_an_edit_changes_the_pins_of_its_users(file, added, stages, workspace):
    before, path = pins(workspace), workspace.root / file
    path.write_text(path.read_text() + added)
    assert {stage for stage, _ in pins(workspace) - before} == stages


def test_the_judges_version_is_pinned_only_where_a_judge_may_be_asked(workspace):
    def pinning(*changes):
        return {stage for stage, text in pins(workspace, *changes) if "grader judge" in text}

    assert pinning() & {"sft", "distill", "rl", "evaluate@rl", "report"} == {"rl", "evaluate@rl"}
    assert not pinning("data.sources=[data/raw]")


def test_what_is_missing_is_named_before_any_stage_runs(workspace):
    with pytest.raises(InputError, match=r"reward\.py has no function g"):
        pins(workspace, "rl.rewards.mine.function=reward.py:g")
    served = "data.sources=[{path: data/raw, grader: judge, judge: {model: {model: big}}}]"
    with pytest.raises(InputError, match="The judge big is behind an endpoint"):
        pins(workspace, served)
