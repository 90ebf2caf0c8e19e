import pytest

from nightschool.core.records import write_record
from nightschool.core.workspace import Workspace
from nightschool.rollouts.verdict_cache import VerdictCache, outdated_verdicts

PIN = {
    "settings": {"difficulty": {}, "prompt": {}},
    "inputs": {},
    "versions": {"grader math": 2},
    "libraries": {"sympy": "1"},
}


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def pinned(workspace, **changes):
    write_record(workspace.pin("difficulty"), PIN | changes)
    return VerdictCache.of(workspace, "difficulty")


@pytest.mark.parametrize(
    "change",
    [
        {"versions": {"grader math": 3}},
        {"libraries": {"sympy": "2"}},
        {"inputs": {"the corpus": "a"}},
        {"code": {"nightschool.grading.exact": "a"}},
        {"settings": {"prompt": {"tools": {"calls": 2}}}},
    ],
)
def test_whatever_can_change_a_verdict_starts_a_new_file_and_gc_frees_the_old(change, workspace):
    samples = [workspace.samples / name for name in ("a.v1.sqlite", "served/b.v1.sqlite")]
    old, new = ([*map(pinned(workspace, **each).file, samples)] for each in ({}, change))
    samples[1].parent.mkdir(parents=True)
    for file in (*samples, *old, *new):
        file.touch(exist_ok=False)
    assert sorted(outdated_verdicts(workspace, ["difficulty", "synthesize"])) == old


def test_a_threshold_of_the_stage_regrades_nothing(workspace):
    assert pinned(workspace) == pinned(workspace, settings={"difficulty": {"easy_from": 0.5}})


def test_a_new_package_regrades_since_a_program_may_import_it(workspace, monkeypatch):
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(workspace.root))
    before = pinned(workspace)
    (workspace.root / "numpy-2.0.dist-info").mkdir()
    assert pinned(workspace) != before


def test_nothing_is_kept_without_a_pin_or_with_the_users_own_tools(workspace):
    assert VerdictCache.of(workspace, "difficulty") is None
    assert pinned(workspace, settings={"prompt": {"tools": {"own": ["a.py:b"]}}}) is None
