"""What a release keeps for a warm start, and which release a night then starts from."""

import shutil

import pytest

from nightschool.config.editing import edited
from nightschool.config.settings import read_settings
from nightschool.core.errors import NightschoolError
from nightschool.core.records import read_record, write_manifest
from nightschool.core.stages import MODELS
from nightschool.data.tables import PROBLEMS, problem_row, read_rows, write_rows
from nightschool.flows.garbage import _old_starts
from nightschool.flows.start import WarmStart
from nightschool.models.checkpoint import pass_on, stage_checkpoint
from nightschool.models.warm_start import POLICY, STUDENT, TRAINED
from nightschool.pins.start import StartLock
from nightschool.release.contents import assemble
from nightschool.release.promote import decide
from nightschool.release.registry import retention
from nightschool.release.registry.ledger import Entry
from nightschool.stages import pin


class WarmNights:
    """Nights whose training only marks a model's files, and whose gate promotes any."""

    def __init__(self, night):
        self.night, self.workspace, self.registry = night, night.workspace, night.registry
        self.count = 0
        self.set("model.start=champion")

    def set(self, *changes):
        self.workspace.params.write_text(edited(self.workspace.params, changes))

    def choose(self, problems):
        """The release that a night on these training problems starts from."""
        train = map(problem_row, (self.night.sums[100 + number] for number in problems))
        write_rows(self.workspace.split("train"), train, PROBLEMS)
        choice = WarmStart(self.workspace, read_settings(self.workspace.params))
        choice.lock_champion()
        choice.lock_start()
        start = StartLock.read(self.workspace).start
        return start and start.release

    def train(self):
        workspace = self.workspace
        self.count += 1
        pin.run(workspace)
        for stage in MODELS[1:-1]:
            shutil.rmtree(workspace.artifacts(stage), ignore_errors=True)
            if stage in ("sft", "distill"):
                shutil.copytree(workspace.root / "models/base", workspace.model(stage))
                (workspace.model(stage) / "mark.txt").write_text(f"{stage} {self.count}")
            else:
                pass_on(workspace, stage, stage_checkpoint(workspace, "sft"))
        for stage in ("curate", "sft"):
            write_manifest(workspace.output(stage), {}, pin=read_record(workspace.pin(stage)))
        return self.night.candidate("teacher")

    def promote(self, problems):
        self.choose(problems)
        candidate, ledger = self.train(), self.registry.ledger()
        release = f"20270101-{self.count:06}-abcdef"
        decision = {"at": "", "why": "", "models": {"candidate": {"accuracy": 1}}, "champion": None}
        decision |= {"decision": "promoted", "model": candidate.identity}
        self.registry.upload(release, *assemble(candidate, release, decision))
        self.registry.promote(Entry(release, candidate.identity, release, release), ledger)
        return release

    def trained(self, release):
        rows = read_rows(self.workspace.root / "releases" / release / "start" / TRAINED)
        numbers = {each.id: number - 100 for number, each in enumerate(self.night.sums)}
        return {numbers[row["id"]]: row["learnt"] for row in rows}

    def marks(self):
        start = StartLock.read(self.workspace).start
        models = (start.checkpoint(self.workspace, role) for role in (POLICY, STUDENT))
        return [model.file("mark.txt").read_text() for model in models]


@pytest.fixture
def nights(night):
    return WarmNights(night)


def test_a_night_goes_on_from_the_champion_only_if_it_has_something_new(nights, capfd):
    assert nights.choose(range(3)) is None
    first = nights.promote(range(3))
    assert nights.choose(range(3)) is None
    assert nights.choose(range(4)) == first
    assert nights.marks() == ["sft 1", "distill 1"]
    assert "with 1 new problems and 1 of the 3 old" in " ".join(capfd.readouterr().err.split())

    second = nights.promote(range(4))
    assert nights.choose(range(4)) == first
    assert nights.choose(range(1, 5)) == second
    assert nights.marks() == ["sft 2", "distill 2"]
    third = nights.promote(range(1, 5))
    assert nights.trained(third) == dict.fromkeys(range(5), True)
    card = (nights.workspace.root / "releases" / third / "README.md").read_text()
    assert f"1. the base model\n2. {first}\n3. {second}\n" in card

    nights.workspace.start_lock.unlink()  # As on another machine.
    shutil.rmtree(nights.workspace.starts)
    assert nights.choose(range(1, 5)) == second
    nights.registry.rollback(first)
    assert nights.choose(range(1, 5)) == first
    old = _old_starts(nights.workspace, read_settings(nights.workspace.params))
    assert {path.relative_to(nights.workspace.starts).parts[0] for path in old} == {second, third}


def test_every_nth_night_restarts_even_if_the_last_restart_was_rejected(nights):
    nights.set("model.restart_every=3")
    first = nights.promote(range(1))
    # Each night is repeated without new problems, which changes nothing and does not count.
    starts = [nights.choose(range(n)) for n in range(2, 8) for _ in range(2)]
    assert starts == 2 * [first, first, first, first, None, None]
    nights.set("model.restart_every=1")
    restarted = nights.promote(range(1, 7))
    nights.set("model.restart_every=3")
    assert nights.trained(restarted) == {0: False} | dict.fromkeys(range(1, 7), True)
    assert nights.choose(range(1, 7)) is None
    assert nights.choose(range(7)) == restarted


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("model.name=models/teacher", "model.name changed"),
        ("prompt.system=Be brief.", "prompt changed"),
        ("distill.prune=0.5", "distill's student changed"),
        ("distill.enabled=false", "distill's student changed"),
        ("sft.learning_rate=0.01", None),
    ],
)
def test_another_base_prompt_or_student_starts_from_the_base(nights, change, reason, capfd):
    first = nights.promote(range(3))
    nights.set(change)
    assert nights.choose(range(4)) == (None if reason else first)
    assert (reason or first) in " ".join(capfd.readouterr().err.split())


def test_weights_are_kept_when_asked_and_are_not_pulled(nights, tmp_path, capfd):
    nights.set("model.start=base")
    plain = nights.promote(range(3))
    assert not nights.registry.store.files(f"{plain}/start/")
    nights.set("model.start=champion")
    assert nights.choose(range(4)) is None
    assert "lacks the weights" in " ".join(capfd.readouterr().err.split())

    nights.set("model.start=base", "release.keep_weights=true")
    kept = nights.promote(range(3))
    nights.registry.pull(kept, tmp_path / "pulled")
    assert not (tmp_path / "pulled/start").exists()
    nights.set("model.start=champion")
    assert nights.choose(range(4)) == kept


def test_weights_that_are_the_release_itself_are_stored_once(nights):
    nights.set("release.model=distill")
    first = nights.promote(range(3))
    assert not nights.registry.store.files(f"{first}/start/student/")
    assert nights.choose(range(4)) == first
    assert nights.marks() == ["sft 1", "distill 1"]


@pytest.mark.parametrize("name", [TRAINED, "policy/model.safetensors"])
def test_a_damaged_copy_is_fetched_again_and_a_damaged_release_is_not_used(nights, name, damage):
    first = nights.promote(range(3))
    nights.choose(range(4))
    copy = nights.workspace.starts / first / name
    whole = copy.read_bytes()
    damage(copy)
    assert nights.choose(range(4)) == first
    assert copy.read_bytes() == whole
    copy.unlink()
    damage(nights.workspace.root / "releases" / first / "start" / name)
    assert nights.choose(range(4)) is None


def test_kept_weights_that_were_altered_since_the_run_are_not_released(nights):
    nights.choose(range(3))
    candidate = nights.train()
    (nights.workspace.model("sft") / "mark.txt").write_text("altered")
    with pytest.raises(NightschoolError, match=r"artifacts/sft is not what dvc\.lock says"):
        decide(candidate, nights.registry)


def test_gc_keeps_the_release_that_the_champion_went_on_from(nights):
    first, *_ = (nights.promote(range(count)) for count in (1, 2, 3))
    assert {key.partition("/")[0] for key in retention.expendable(nights.registry, 1)} == {first}


def test_a_change_of_prompt_that_is_undone_restarts_nothing(nights):
    nights.set("model.restart_every=3")
    first = nights.promote(range(1))
    nights.set("prompt.system=Be brief.")
    assert nights.choose(range(2)) is None
    nights.set("prompt.system=")
    assert nights.choose(range(2)) == first


def test_a_batch_that_was_taken_back_is_new_when_it_returns(nights):
    first = nights.promote(range(2))
    nights.promote(range(4))
    assert nights.choose(range(2)) == first
    without = nights.promote(range(2))
    assert nights.trained(without) == {0: True, 1: True, 2: False, 3: False}
    assert nights.choose(range(4)) == without
