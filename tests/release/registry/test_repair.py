"""A store with a damaged file gives the right release or a clear error, and can be repaired."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from nightschool.core.errors import InputError
from nightschool.flows.checks.store import check_store
from nightschool.flows.commands.releases import pull, releases, rollback
from nightschool.release.registry.folder_store import FolderStore
from nightschool.release.registry.ledger import Entry, Ledger
from nightschool.release.registry.records import DamagedError
from nightschool.release.registry.registry import Registry
from nightschool.release.registry.repair import repair
from nightschool.release.registry.retention import expendable

SCRIPT = Path(__file__).with_name("history.py")
history = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
name = history.name
FIRST_RELEASE = "9e11eec"


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(scope="module")
def written_by_0_1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    command = ["git", "archive", FIRST_RELEASE, "nightschool"]
    archive = subprocess.run(command, cwd=SCRIPT.parents[3], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the repository has no commit {FIRST_RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    environment = os.environ | {"PYTHONPATH": str(folder)}
    subprocess.run([sys.executable, SCRIPT, folder / "store"], env=environment, check=True)
    return folder / "store"


@pytest.fixture(params=["today", "0.1"])
def store(request, tmp_path):
    if request.param == "0.1":
        return shutil.copytree(request.getfixturevalue("written_by_0_1"), tmp_path / "store")
    history.write(opened(tmp_path / "store"), Entry)
    return tmp_path / "store"


today = pytest.mark.parametrize("store", ["today"], indirect=True)
old = pytest.mark.parametrize("store", ["0.1"], indirect=True)


def opened(store):
    return Registry(FolderStore(store))


def contents(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


@contextmanager
def right_or_refused():
    try:
        yield
    except InputError as error:
        cures = "`nightschool releases --repair`", "Upgrade"  # The second, if `format` was hit.
        if not any(cure in str(error) for cure in cures):
            raise


def test_an_intact_store_opens_whole_and_needs_no_repair(store, tmp_path, capsys):
    before = contents(store)
    releases(True, str(store))
    printed = capsys.readouterr()
    listed = json.loads(printed.out)
    states = [each["state"] for each in listed["releases"]]
    assert states == ["champion", "rolled back", "earlier", "earlier"]
    assert (listed["champion"], printed.err) == (name(4), "")
    for number in (1, 2, 3, 4):
        pull([name(number), str(tmp_path / str(number))], str(store))
        assert (tmp_path / f"{number}/model.bin").read_bytes() == history.weights(number)
    assert repair(opened(store)) == ["Nothing needs repair."]
    assert before.items() <= contents(store).items()


def test_no_damage_to_any_file_gives_a_wrong_release(store, damage, tmp_path):
    (store / ".lock").write_text("Left by a process that was killed.")
    may_go = expendable(opened(store), keep=1).keys()
    keys = sorted(opened(store).store.files())
    assert {"champion.json", "decisions/case5.json", f"{name(4)}/manifest.json"} < set(keys)

    for number, key in enumerate(keys):
        copy = shutil.copytree(store, tmp_path / f"{number}/store")
        registry, pulled = opened(copy), copy.with_name("pulled")
        damage(copy / key)

        with right_or_refused():
            releases(False, str(copy))
        with right_or_refused():
            assert name(4) in check_store(registry), key
        with right_or_refused():
            assert expendable(registry, keep=1).keys() <= may_go, key
        with right_or_refused():
            assert registry.most_accurate(registry.ledger()) == name(2), key
        with right_or_refused():
            pull([str(pulled)], str(copy))
        if pulled.exists():
            assert (pulled / "model.bin").read_bytes() == history.weights(4), key
            assert json.loads((pulled / "manifest.json").read_text())["system"] == "Think.", key
        with right_or_refused():
            other = opened(shutil.copytree(copy, copy.with_name("other")))
            assert other.rollback(None).champion == name(2), key
            assert (copy / name(2) / "model.bin").read_bytes() == history.weights(2), key

        repair(registry)
        ledger = registry.checked_ledger()
        assert ledger.champion in ({name(2), name(4)} if name(4) in key else {name(4)}), key
        assert ledger.entry(name(3)).rolled_back, key
        registry.pull(ledger.champion, None)


@today
@pytest.mark.parametrize("key", ["champion.json", f"{name(4)}/manifest.json"])
def test_every_changed_byte_of_a_record_is_noticed(key, store):
    registry, whole = opened(store), (store / key).read_bytes()
    # A changed name of the checksum's own field leaves a whole record of the older kind.
    harmless = range(start := whole.index(b'"checksum"'), start + len('"checksum"'))
    for spot in set(range(len(whole))) - set(harmless):
        (store / key).write_bytes(whole[:spot] + bytes([whole[spot] ^ 1]) + whole[spot + 1 :])
        with pytest.raises(DamagedError):
            registry.checked_ledger()


@old
def test_an_older_manifest_is_held_to_its_releases_decision(store):
    manifest = store / name(4) / "manifest.json"
    manifest.write_text(manifest.read_text().replace("Think.", "Thank."))
    with pytest.raises(DamagedError, match="describe different models"):
        opened(store).pull(name(4), None)
    assert repair(opened(store))[-1] == f"The champion is {name(2)}."


def test_a_lost_pointer_is_refused_and_then_rebuilt_as_it_was(store, capsys):
    registry = opened(store)
    before = registry.ledger()
    (store / "champion.json").unlink()
    for use in (registry.ledger, lambda: history.upload(registry, 6)):
        with pytest.raises(DamagedError, match=r"champion\.json is missing.*releases --repair"):
            use()
    releases(True, str(store), repair=True)
    assert json.loads(capsys.readouterr().out)["champion"] == name(4)
    assert registry.ledger() == before
    rollback(None, str(store), load=False)
    assert registry.ledger().champion == name(2)


@pytest.mark.parametrize("left", ["champion.backup.json", "decisions", name(1)])
@today
def test_any_trace_of_a_champion_shows_that_the_store_is_not_empty(left, store, tmp_path):
    (tmp_path / "rest").mkdir()
    (store / left).rename(tmp_path / "rest" / left)
    with pytest.raises(DamagedError, match="is missing"):
        opened(tmp_path / "rest").ledger()


@today
def test_the_releases_alone_are_enough_to_rebuild_the_pointer(store):
    before = opened(store).ledger()
    shutil.rmtree(store / "decisions")
    (store / "champion.backup.json").unlink()
    (store / "champion.json").write_text("{")
    assert "repeat it" in repair(opened(store))[0]
    assert opened(store).ledger() == before
    assert (store / "champion.damaged.json").read_text() == "{"


@today
def test_the_last_rollback_is_remembered(store):
    before = opened(store).rollback(name(1))
    (store / "champion.json").unlink()
    repair(opened(store))
    assert opened(store).ledger() == before


@today
def test_a_promotion_that_the_backup_missed_is_found_among_the_decisions(store):
    registry, backup = opened(store), store / "champion.backup.json"
    seen = registry.ledger()
    registry.promote(Entry(*history.upload(registry, 6)), seen)
    backup.write_bytes(seen.encode(at="2025-01-04T02:00:01+00:00"))
    (store / "champion.json").unlink()
    repair(registry)
    assert registry.ledger().champion == name(6)


def test_a_release_that_failed_its_check_is_not_made_champion_by_a_repair(store):
    def refuse(_):
        raise InputError("It does not load.")

    with pytest.raises(InputError, match="does not load"):
        history.upload(opened(store), 6, None, refuse)
    assert not (store / name(6)).exists()
    (store / "champion.json").unlink()
    assert repair(opened(store))[-1] == f"The champion is {name(4)}."


def test_a_crash_before_the_first_promotion_is_no_lost_pointer(tmp_path):
    registry = opened(tmp_path)
    history.decide(registry, 1, "rejected")
    history.upload(registry, 2)
    seen = registry.ledger()
    assert seen == Ledger()
    registry.promote(Entry(*history.upload(registry, 3)), seen)
    assert registry.ledger().champion == name(3)


@today
def test_a_repair_deletes_nothing_and_may_leave_no_champion(store):
    for number in (1, 2, 4):
        (store / name(number) / "model.bin").write_bytes(b"cut")
    before = contents(store).keys()
    assert "compared with the base model" in repair(opened(store))[-1]
    assert [entry.id for entry in opened(store).ledger().releases] == [name(3)]
    assert contents(store).keys() >= before
    assert not expendable(opened(store), keep=1)


def publish(registry, number):
    seen = registry.ledger()
    registry.promote(Entry(*history.upload(registry, number)), seen)


@pytest.mark.parametrize(
    ("store", "move"),
    [("today", "promotion"), ("today", "rollback"), ("0.1", "promotion")],
    indirect=["store"],
)
def test_an_older_pointer_that_is_put_back_is_refused_and_brought_up_to_date(store, move):
    registry, older = opened(store), (store / "champion.json").read_bytes()
    publish(registry, 6) if move == "promotion" else registry.rollback(None)
    latest = registry.ledger()
    (store / "champion.json").write_bytes(older)
    with pytest.raises(DamagedError, match=r"older than champion\.backup\.json.*--repair"):
        registry.checked_ledger()
    registry.back_up()
    assert registry.backup()[0] == latest
    repair(registry)
    assert registry.ledger() == latest


@today
def test_a_machine_with_0_1_may_move_the_pointer_too(store, written_by_0_1):
    registry, older = opened(store), (store / "champion.json").read_bytes()
    script = (
        "import pathlib, sys; from nightschool.releases import folder_store, registry; "
        "registry.Registry(folder_store.FolderStore(pathlib.Path(sys.argv[1]))).rollback(None)"
    )
    subprocess.run([sys.executable, "-c", script, store], cwd=written_by_0_1.parent, check=True)
    assert registry.ledger().champion == name(2)
    publish(registry, 6)
    assert registry.ledger().champion == registry.backup()[0].champion == name(6)
    (store / "champion.json").write_bytes(older)
    with pytest.raises(DamagedError, match="older than"):
        registry.ledger()


@today
def test_a_backup_that_is_overtaken_by_a_move_does_not_undo_it(store, monkeypatch):
    registry = opened(store)
    (store / "champion.backup.json").unlink()
    read = registry.ledger

    def read_and_be_overtaken():
        ledger = read()
        if ledger.champion == name(4):
            opened(store).rollback(None)
        return ledger

    monkeypatch.setattr(registry, "ledger", read_and_be_overtaken)
    registry.back_up()
    assert registry.backup()[0].champion == name(2)


@today
def test_a_rollback_that_the_backup_missed_is_found_too(store):
    registry = opened(store)
    seen = registry.ledger()
    registry.rollback(None)
    publish(registry, 6)
    latest = registry.ledger()
    (store / "champion.backup.json").write_bytes(seen.encode(at="2025-01-04T02:00:01+00:00"))
    (store / "champion.json").unlink()
    repair(registry)
    assert registry.ledger() == latest


@today
def test_a_rejection_that_a_rollback_overtook_does_not_undo_it(store):
    registry = opened(store)
    seen, latest = registry.ledger(), registry.rollback(None)
    late = {"at": "2999-01-01T00:00:00+00:00", "champion": seen.champion, "serial": seen.serial}
    history.decide(registry, 6, "rejected", **late)
    (store / "champion.json").unlink()
    repair(registry)
    assert registry.ledger() == latest


@pytest.mark.parametrize("key", [f"{name(4)}/manifest.json", f"{name(2)}/model.bin", name(4)])
def test_an_unlisted_release_is_spared_and_is_listed_again_once_it_is_whole(key, store, tmp_path):
    registry = opened(store)
    before, release = registry.ledger(), key.partition("/")[0]
    (store / key).rename(tmp_path / "away")
    repair(registry)
    assert release not in registry.ledger()
    for path in store.rglob("*"):
        os.utime(path, (0, 0))
    assert not [each for each in expendable(registry, keep=1) if release in each]
    assert repair(registry) == ["Nothing needs repair."]

    (tmp_path / "away").rename(store / key)
    assert repair(registry)[0] == f"{release} is intact, and is listed again."
    assert registry.ledger() == before


@today
@pytest.mark.parametrize("move", ["promotion", "rollback"])
def test_a_release_that_is_listed_again_undoes_no_later_move(move, store):
    registry, file = opened(store), store / name(4) / "model.bin"
    file.unlink()
    repair(registry)
    publish(registry, 6) if move == "promotion" else registry.rollback(None)
    champion = registry.ledger().champion
    file.write_bytes(history.weights(4))
    repair(registry)
    assert registry.ledger().champion == champion
    assert registry.rollback(name(4)).champion == name(4)


@old
def test_a_rollback_does_not_load_a_release_of_0_1(store):
    rollback(None, str(store))  # Its weights are no model.
    assert opened(store).ledger().champion == name(2)
