"""The gate and the store together, on the smoke recipe's two models in place of a run's."""

import json
import shutil

import pytest

from nightschool.config.editing import edited
from nightschool.config.settings import read_settings
from nightschool.core.console import tally
from nightschool.core.errors import InputError, TransientError
from nightschool.core.records import write_manifest
from nightschool.core.stages import MODELS
from nightschool.core.versions import Part
from nightschool.core.workspace import Workspace
from nightschool.data.tables import PROBLEMS, problem_row, write_rows
from nightschool.examples.sums import digit_sums
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model
from nightschool.pins.parts import VERSIONED
from nightschool.release.gate.candidate import Candidate, check_gate_split
from nightschool.release.promote import decide
from nightschool.release.registry.folder_store import FolderStore
from nightschool.release.registry.ledger import Entry
from nightschool.release.registry.registry import Registry
from nightschool.stages import pin

SUMS = sorted(digit_sums(pretraining=False), key=lambda problem: problem.id)
SCORES = {"n": 1, "accuracy": 1, "ci95": [0, 1], "mean_tokens": 1, "bytes": 1}


class Nights:
    def __init__(self, root):
        self.workspace = Workspace(root)
        self.registry = Registry(FolderStore(root / "releases"))
        self.workspace.reports.mkdir()
        metrics = {"models": dict.fromkeys(MODELS, SCORES)}
        (self.workspace.reports / "metrics.json").write_text(json.dumps(metrics))
        write_manifest(self.workspace.output("ingest"), {}, pin={"inputs": {}})
        self.workspace.output("curate")
        for split in ("train", "dev", "test"):
            write_rows(self.workspace.split(split), [], PROBLEMS)

    def __call__(self, model, *changes, problems=60, half=False):
        workspace, folder = self.workspace, self.workspace.model("quantize")
        write_rows(workspace.split("gate"), map(problem_row, SUMS[:problems]), PROBLEMS)
        workspace.params.write_text(edited(workspace.params, changes))
        pin.run(workspace)
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(workspace.root / "models" / model, folder)
        if half:
            load_model(Checkpoint(str(folder), None, "")).half().save_pretrained(folder)
        settings = read_settings(workspace.params)
        return decide(Candidate(workspace, settings, workspace.params.read_bytes()), self.registry)


@pytest.fixture
def night(smoke, tmp_path):
    return Nights(shutil.copytree(smoke, tmp_path / "w"))


def test_a_decision_stands_until_the_model_the_problems_or_the_rules_change(night):
    assert night("base").decision == "rejected"
    assert night("base", "runtime.batch_size=9", "release.keep=2", "seed=1").decision == "unchanged"
    first = night("teacher")
    assert first.decision == "promoted"
    assert night("teacher").decision == "unchanged"
    assert "champion itself" in night("teacher", problems=61).why
    assert night("base", "release.gate.margin=0.05").decision == "rejected"
    assert night.registry.ledger().champion == first.release


def test_the_champion_answers_only_the_new_problems(night):
    night("teacher")
    before = tally["generated"]
    assert "on 70 gate problems, a significant loss" in night("base", problems=70).why
    assert tally["generated"] - before == 2 * 10


def test_the_decision_is_stored_with_its_numbers_and_what_changed(night):
    first = night("teacher")
    night("base", "sft.epochs=3", "nightly.retries=0", problems=70)
    decision = night.registry.latest_decision()
    assert decision["champion"] == first.release
    assert decision["models"]["candidate"]["accuracy"] < decision["models"]["champion"]["accuracy"]
    assert decision["changes"] == [
        {"key": "data.problems.gate", "from": 60, "to": 70},
        {"key": "settings.sft.epochs", "from": 1, "to": 3},
    ]


def test_a_smaller_model_is_promoted_but_never_again_once_rolled_back(night):
    first = night("teacher", "release.gate.margin=0.1")
    assert "smaller while within" in night("teacher", half=True).why
    assert night.registry.rollback(None).champion == first.release
    assert "rolled back" in night("teacher", half=True).why
    again = night("teacher", half=True, problems=70)
    assert (again.decision, again.release) == ("rejected", first.release)
    assert "rolled back" in again.why


def test_a_saving_is_measured_against_the_most_accurate_release(night):
    first = night("teacher")
    ledger, models = night.registry.ledger(), night.workspace.root / "models"
    worse = Entry("20300101-000000-000000", "other", "other", most_accurate=first.release)
    about = {"content": "base", "system": ""}
    night.registry.upload(worse.id, {p.name: p for p in (models / "base").iterdir()}, about)
    night.registry.promote(worse, ledger)

    outcome = night("base", "release.gate.margin=0.2", half=True)
    assert f"more than 20 points behind the release {first.release}" in outcome.why
    promoted = night("base", "release.gate.margin=1", half=True)
    assert promoted.release != worse.id
    assert night.registry.most_accurate(night.registry.ledger()) == first.release


def test_a_promotion_that_did_not_move_the_pointer_is_no_decision(night, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(night.registry.store, "swap", lambda *_: False)
        with pytest.raises(TransientError):
            night("teacher")
    assert night.registry.latest_decision() is None
    assert night("teacher").decision == "promoted"
    assert len(night.registry.present(night.registry.ledger())) == 1


def test_users_text_stays_text_in_the_card(night, tmp_path):
    night.workspace.root.joinpath("models/base").rename(night.workspace.root / "<img>[x]")
    release = night("teacher", "model.name=<img>[x]").release
    night.registry.pull(release, tmp_path / "pulled")
    assert (
        "Made from &#60;img&#62;&#91;x&#93; by sft" in (tmp_path / "pulled/README.md").read_text()
    )


def test_nothing_to_release_and_nothing_to_judge_on_are_bad_input(night):
    with pytest.raises(InputError, match="nothing to release"):
        night("base", "release.model=sft", "sft.enabled=false", problems=0)
    with pytest.raises(InputError, match="gate split is empty"):
        check_gate_split(night.workspace)


def test_a_decision_is_made_again_when_its_grader_has_a_new_version(night, monkeypatch):
    assert night("base").decision == "rejected"
    monkeypatch.setitem(VERSIONED, "grader sql", Part(changes=("Not in use.",)))
    assert night("base").decision == "unchanged"
    monkeypatch.setitem(VERSIONED, "grader math", Part(changes=("In use.",)))
    assert night("base").decision == "rejected"
