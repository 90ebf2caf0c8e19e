"""Releases and experiments: models that the workspace no longer holds."""

import json
import shutil
from pathlib import Path

import pytest

from nightschool.config.editing import edited
from nightschool.config.settings import read_settings
from nightschool.config.yaml import read_yaml
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import PROBLEMS, read_rows, write_rows
from nightschool.flows.compare import compare_models
from nightschool.flows.dvc.revisions import RecordedRun
from nightschool.flows.references import open_release
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.release.gate.candidate import Candidate
from nightschool.release.promote import decide
from nightschool.release.registry.registry import Registry, open_store


@pytest.fixture
def committed(finished):
    """The workspace is a folder within the repository."""
    for who in ("AUTHOR", "COMMITTER"):
        finished.environment |= {f"GIT_{who}_NAME": "A", f"GIT_{who}_EMAIL": "a@example.com"}
    finished("git", "init", "..")
    finished("git", "add", "params.yaml", "dvc.yaml", "dvc.lock", ".gitignore", ".dvc/config")
    finished("git", "commit", "-m", "A run")
    return finished


def hold_out_trained_problems(workspace):
    """Make dev five of its problems, and three that sft learnt."""
    learnt = [row["id"] for row in read_rows(workspace.traces)[:3]]
    rows = [row for row in read_rows(workspace.split("train")) if row["id"] in learnt]
    rows += read_rows(workspace.split("dev"))[:5]
    workspace.split("dev").unlink()
    write_rows(workspace.split("dev"), rows, PROBLEMS)


def test_a_revisions_models_come_out_of_the_cache_with_their_prompt(committed, opened):
    workspace = Workspace(committed.root)
    made = {name: stage_checkpoint(workspace, name) for name in ("base", "prefer", "merge")}
    shutil.rmtree(committed.root / "artifacts")
    for name, checkpoint in made.items():
        with opened(committed, f"HEAD:{name}", "prompt.system=Edited.") as resolved:
            shutil.rmtree(workspace.scratch())  # As a run does.
            assert resolved.model.content == checkpoint.content
            assert resolved.model.size() > 0
            assert resolved.prompt.system == ""
    assert not Path(resolved.model.location).exists()


@pytest.mark.parametrize("damage", ["flip"], indirect=True)
def test_what_a_revision_cannot_give_is_explained(committed, opened, damage):
    def refused(reference, error):
        with pytest.raises(InputError, match=error):
            opened(committed, reference).__enter__()

    refused("nowhere:sft", "There is no experiment or git revision nowhere")
    refused("HEAD~5:sft", "There is no experiment or git revision")

    file = committed.root / "dvc.lock"
    run = RecordedRun.read(Workspace(committed.root), file)
    damage(run.file(run.outputs("sft")[Path("model/model.safetensors")]))
    refused("HEAD:prefer", "missing from DVC's cache, or is damaged there")

    # As if sft had been run again, and nothing after it.
    lock = read_yaml(file)
    lock["stages"]["sft"]["outs"][0]["md5"] = lock["stages"]["rl"]["outs"][0]["md5"]
    del lock["stages"]["quantize"]
    file.write_text(json.dumps(lock))
    committed("git", "commit", "-am", "Only sft")
    refused("HEAD:rl", "prefer was not run again after sft changed")
    refused("HEAD:quantize", "records no quantize model. It has sft, prefer, rl, merge, distill")


@pytest.mark.slow
def test_an_experiment_is_found_by_name_and_its_training_problems_are_known(committed):
    workspace = Workspace(committed.root)
    committed("dvc", "config", "--local", "core.no_scm", "false")
    committed("dvc", "exp", "save", "--name", "first-try")
    same = compare_models(workspace, ["sft", "first-try:sft"])
    assert (same.flipped, same.warnings) == ({"first-try:sft": []}, [])
    with pytest.raises(InputError, match=r"Did you mean first-try\?"):
        compare_models(workspace, ["frist-try:sft"])

    hold_out_trained_problems(workspace)
    leaked = compare_models(workspace, ["base", "first-try:sft"])
    (warning,) = leaked.warnings
    assert "3 of the 8 dev problems were among the training problems of first-try:sft" in warning


@pytest.mark.slow
def test_a_release_is_opened_by_name_by_id_as_a_folder_and_without_a_workspace(finished, opened):
    workspace = Workspace(finished.root)
    workspace.params.write_text(edited(workspace.params, ["release.keep_weights=true"]))
    registry = Registry(open_store("releases", finished.root))
    candidate = Candidate(workspace, read_settings(workspace.params), workspace.params.read_bytes())
    release = decide(candidate, registry).release
    registry.pull(release, finished.root / "pulled")

    for reference in ("champion", release, "pulled", "pulled/model.gguf"):
        with opened(finished, reference, "prompt.system=Edited.") as resolved:
            shutil.rmtree(workspace.scratch())  # As a run does.
            assert (resolved.release, resolved.prompt.system) == (release, "")
            assert resolved.size() > 0
    with open_release(registry) as alone:
        assert (alone.release, alone.model.content) == (release, candidate.checkpoint.content)
    assert not Path(alone.model.location).exists()

    # On a machine with no DVC cache, the release's own list says what it was trained on.
    hold_out_trained_problems(workspace)
    shutil.rmtree(finished.root / ".dvc/cache")
    (warning,) = compare_models(workspace, ["champion"]).warnings
    assert "3 of the 8 dev problems were among the training problems of champion" in warning
