"""The gate and the store together, on the smoke recipe's two models in place of a run's."""

import shutil
from dataclasses import replace

import pytest

from nightschool.config.stages.data import Source
from nightschool.core.console import tally
from nightschool.core.errors import InputError, NightschoolError, TransientError
from nightschool.core.stages import ANSWERS_DEV
from nightschool.core.versions import Part
from nightschool.pins.parts import VERSIONED
from nightschool.release.contents import completed
from nightschool.release.gate.candidate import check_gate_split
from nightschool.release.promote import decide
from nightschool.release.registry.ledger import Entry
from nightschool.release.registry.records import DamagedError
from nightschool.release.registry.repair import repair
from nightschool.types.problem import Problem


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
    about = night.registry.manifest(first.release) | {"id": worse.id, "content": "base"}
    night.registry.upload(worse.id, {p.name: p for p in (models / "base").iterdir()}, about)
    night.registry.promote(worse, ledger)

    outcome = night("base", "release.gate.margin=0.2", half=True)
    assert f"more than 20 points behind the release {first.release}" in outcome.why
    promoted = night("base", "release.gate.margin=1", half=True)
    assert promoted.release != worse.id
    assert night.registry.most_accurate(night.registry.ledger()) == first.release


def test_a_promotion_that_did_not_move_the_pointer_is_no_decision(night, monkeypatch):
    swap = night.registry.store.swap
    with monkeypatch.context() as patch:
        patch.setattr(night.registry.store, "swap", lambda key, _, new: swap(key, None, new))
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
    monkeypatch.setitem(VERSIONED, "grader sql", Part(changes=("Not in use.",) * 99))
    assert night("base").decision == "unchanged"
    monkeypatch.setitem(VERSIONED, "grader math", Part(changes=("In use.",) * 99))
    assert night("base").decision == "rejected"


STORED = [
    "champion.json",
    "champion.backup.json",
    "decisions/*",
    "2*/manifest.json",
    "2*/model.safetensors",
    "2*/run/decision.json",
]


@pytest.mark.slow
def test_no_damage_to_the_store_lets_a_worse_model_in(night, damage, tmp_path):
    store = night.workspace.root / "releases"
    champion = night("teacher").release
    intact = shutil.copytree(store, tmp_path / "intact")
    worse = night.candidate("base")
    refused = []
    for pattern in STORED:
        shutil.rmtree(store)
        shutil.copytree(intact, store)
        damage(next(store.glob(pattern)))
        try:
            outcome = decide(worse, night.registry)
        except DamagedError:
            refused.append(pattern)
        else:
            assert (outcome.decision, outcome.release) == ("rejected", champion)
    assert refused == [STORED[0], *STORED[3:]]


@pytest.mark.slow
def test_a_damaged_champion_is_published_again_after_a_repair(night):
    first = night("teacher").release
    (night.workspace.root / "releases" / first / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(DamagedError, match=r"model\.safetensors does not match"):
        night("teacher")
    repair(night.registry)
    assert night("teacher").decision == "promoted"


READ = [
    "artifacts/quantize/model/model.safetensors",
    "artifacts/quantize/model/tokenizer.json",
    "artifacts/curate/gate.parquet",
    "artifacts/ingest/manifest.json",
    "reports/metrics.json",
    "reports/report.html",
]


def test_what_is_not_as_dvc_recorded_it_is_not_released(night, damage):
    candidate = night.candidate("teacher")
    for name in READ:
        whole = (file := night.workspace.root / name).read_bytes()
        damage(file)
        with pytest.raises(NightschoolError, match=r"is not what dvc\.lock says.* --force"):
            decide(candidate, night.registry)
        file.write_bytes(whole)
    assert not night.registry.store.files()


@pytest.mark.parametrize("lock", ["", "stages: {}", "stages: [", "- 1", None])
def test_nothing_is_released_without_a_lock_file_to_check_it_by(lock, night):
    candidate, file = night.candidate("teacher"), night.workspace.root / "dvc.lock"
    file.unlink() if lock is None else file.write_text(lock)
    with pytest.raises(NightschoolError, match=r"dvc\.lock does not record a finished run"):
        decide(candidate, night.registry)


def test_a_file_that_changes_while_the_gate_judges_is_not_released(night, monkeypatch):
    upload = night.registry.upload

    def after_a_change(*arguments):
        (night.workspace.model("quantize") / "generation_config.json").write_text("{}")
        upload(*arguments)

    monkeypatch.setattr(night.registry, "upload", after_a_change)
    with pytest.raises(NightschoolError, match=r"is not what dvc\.lock says"):
        night("teacher")
    assert night.registry.ledger().champion is None


def test_demonstrations_alone_promote_a_lower_loss_and_refuse_a_higher_one(night):
    night.sums = [Problem(each.question, each.solution, grader="none") for each in night.sums]
    before = tally["generated"]
    first = night("teacher")
    assert "on 60 gate demonstrations, a significant fall" in first.why
    assert night.registry.manifest(first.release)["gate"]["loss_per_byte"] > 0
    worse = night("base")
    assert (worse.decision, worse.release) == ("rejected", first.release)
    assert "a rise of more than 2%" in worse.why
    assert tally["generated"] == before


def test_dev_figures_and_baselines_leave_a_decision_standing(night, monkeypatch):
    evaluate = VERSIONED["stage evaluate"]
    earlier = replace(evaluate, changes=evaluate.changes[: evaluate.changes.index(ANSWERS_DEV)])
    with monkeypatch.context() as patch:
        patch.setitem(VERSIONED, "stage evaluate", earlier)
        case = night.candidate("teacher").case
    assert night.candidate("teacher", "evaluate.baselines=[models/base]").case == case
    later = replace(evaluate, changes=(*evaluate.changes, "Answers are read otherwise."))
    monkeypatch.setitem(VERSIONED, "stage evaluate", later)
    assert night.candidate("teacher").case != case


def test_a_setting_that_an_older_release_did_not_know_is_no_change():
    defaults = {"seed": 0, "distill": {"prune": 0.2, "vocabulary": 8}, "budget": {"candidates": 3}}
    older = {"seed": 1, "distill": {"prune": 0.1}}
    assert completed(older, defaults) == defaults | {
        "seed": 1,
        "distill": {"prune": 0.1, "vocabulary": 8},
    }


def test_nor_is_a_setting_of_a_source():
    source = Source(path="rows.csv").model_dump(mode="json")
    older = {key: value for key, value in source.items() if key not in ("box", "images")}
    assert completed({"data": {"sources": [older]}}, {"data": {}}) == {
        "data": {"sources": [source]}
    }
