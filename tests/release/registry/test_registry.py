import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest

from nightschool.core.errors import InputError, NightschoolError, TransientError
from nightschool.flows.checks.store import check_store
from nightschool.release.registry.download import download
from nightschool.release.registry.folder_store import FolderStore
from nightschool.release.registry.ledger import Entry
from nightschool.release.registry.registry import Registry, open_store
from nightschool.release.registry.retention import expendable

SCORES = {"accuracy": 1, "ci95": [0, 1], "mean_tokens": 1, "bytes": 1}
ABOUT = {"created": "", "why": "", "content": "", "system": "", "gate": SCORES, "test": SCORES}


@pytest.fixture
def registry(store_address, tmp_path):
    return Registry(open_store(store_address, tmp_path))


def name(number):
    return f"20300101-00000{number}-00000{number}"


def publish(registry, *numbers, best=None, seen=None):
    for number in numbers:
        files = {"model.bin": bytes([number]) * 3_000_000, "run/é b.txt": b""}
        registry.upload(name(number), files, ABOUT)
        entry = Entry(name(number), f"model {number}", f"case {number}", name(best or number))
        registry.promote(entry, seen or registry.ledger())


def present(registry):
    return [int(entry.id[-1]) for entry in registry.present(registry.ledger())]


def test_pull_gives_the_bytes_that_were_published(registry, tmp_path):
    publish(registry, 1, 2)
    (tmp_path / "empty").mkdir()
    for number, folder in ((1, tmp_path / "new/folder"), (2, tmp_path / "empty")):
        registry.pull(name(number), folder)
        assert (folder / "model.bin").read_bytes() == bytes([number]) * 3_000_000
        assert sorted(p.name for p in folder.iterdir()) == ["manifest.json", "model.bin", "run"]
    with pytest.raises(InputError, match="replaces nothing"):
        registry.pull(name(1), tmp_path / "empty")
    for unknown in (name(3), "../up", ""):
        with pytest.raises(InputError, match="has no release"):
            registry.pull(unknown, tmp_path / "other")


def test_a_store_that_changes_what_it_is_given_gets_no_release(registry, monkeypatch):
    write = registry.store.write
    monkeypatch.setattr(
        registry.store, "write", lambda key, file: write(key, BytesIO(file.read(9)))
    )

    def verify(manifest):
        download(registry.store, name(1), manifest, None)

    with pytest.raises(TransientError, match="back as it was written"):
        registry.upload(name(1), {"model.bin": b"ten bytes."}, ABOUT, verify)
    assert not registry.store.files()


def test_a_release_is_never_overwritten(registry):
    publish(registry, 1)
    with pytest.raises(TransientError, match="already in"):
        registry.upload(name(1), {"model.bin": b"other"}, {})


@pytest.mark.parametrize("content", [b"\2" * 3_000_000, b"\1" * 3_000_001, b"", None], ids=range(4))
def test_a_damaged_release_is_neither_pulled_nor_made_champion(content, registry, tmp_path):
    publish(registry, 1, 2)
    registry.store.delete([key := f"{name(1)}/model.bin"])
    if content is not None:
        registry.store.write(key, BytesIO(content))
    for use in (lambda: registry.pull(name(1), tmp_path / "out"), lambda: registry.rollback(None)):
        with pytest.raises(NightschoolError, match=r"damaged: model\.bin"):
            use()
    assert not (tmp_path / "out").exists()
    assert registry.ledger().champion == name(2)


@pytest.mark.parametrize("path", ["../x", "a/../../x", "{tmp}/x", "..\\x", "", "a//b", "a\0"])
def test_pull_writes_nothing_outside_its_folder(path, tmp_path):
    registry = Registry(FolderStore(tmp_path / "store"))
    publish(registry, 1)
    manifest = registry.manifest(name(1))
    (tmp_path / "store/x").touch()
    manifest["files"][path.format(tmp=tmp_path)] = manifest["files"]["run/é b.txt"]
    (tmp_path / "store" / name(1) / "manifest.json").write_text(json.dumps(manifest))
    before = set(tmp_path.rglob("*"))
    with pytest.raises(NightschoolError, match="no path within it"):
        registry.pull(name(1), tmp_path / "out")
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("releases_before", [(), (1,)])
def test_the_pointer_moves_only_if_nobody_else_has_moved_it(releases_before, registry):
    publish(registry, *releases_before)
    seen = registry.ledger()
    publish(registry, 2)
    with pytest.raises(TransientError, match="Somebody else"):
        publish(registry, 3, seen=seen)
    assert present(registry) == [*releases_before, 2]
    assert not registry.store.files(f"{name(3)}/")


def test_of_several_writers_at_once_one_wins(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        wins = pool.map(lambda n: FolderStore(tmp_path).swap("key", None, bytes([n])), range(8))
    assert sum(wins) == 1


def test_the_store_honours_conditions_and_the_check_leaves_nothing(registry):
    assert "can be written to" in check_store(registry)
    assert not [key for key in registry.store.files() if key != ".lock"]


def test_rollback(registry):
    with pytest.raises(InputError, match="no release yet"):
        registry.rollback(None)
    publish(registry, 1, 2, 3)
    assert registry.rollback(None).champion == name(2)
    publish(registry, 4)
    assert [registry.rollback(None).champion for _ in range(2)] == [name(2), name(1)]
    with pytest.raises(InputError, match="no release before"):
        registry.rollback(None)
    ledger = registry.rollback(name(3))
    assert [entry.rolled_back for entry in ledger.releases] == [False, True, False, True]
    assert registry.ledger() == ledger


def test_gc_keeps_the_champion_the_last_releases_and_the_most_accurate(registry):
    publish(registry, 1, 2, 3, 4)
    publish(registry, 5, best=1)
    registry.rollback(name(3))
    registry.store.write(f"{name(6)}/still uploading", BytesIO())
    registry.store.write("notes/mine.txt", BytesIO(b"mine"))
    registry.store.delete(expendable(registry, keep=1))
    assert present(registry) == [1, 3, 5]
    assert {f"{name(6)}/still uploading", "notes/mine.txt"} < set(registry.store.files())


def test_gc_takes_an_abandoned_upload_but_no_release_that_an_old_ledger_lacks(tmp_path):
    registry = Registry(FolderStore(tmp_path))
    publish(registry, 1)
    old_copy = (tmp_path / "champion.json").read_bytes()
    publish(registry, 2)
    (tmp_path / "champion.json").write_bytes(old_copy)
    (tmp_path / "champion.backup.json").unlink()
    registry.store.write(f"{name(3)}/half", BytesIO())
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, time.time() - 2 * 86400))
    assert list(expendable(registry, keep=1)) == [f"{name(3)}/half"]


def test_gc_leaves_a_release_to_go_back_to(registry):
    publish(registry, 1, 2)
    registry.rollback(None)
    publish(registry, 3)
    registry.store.delete(expendable(registry, keep=2))
    assert registry.rollback(None).champion == name(1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1, "champion": "x", "releases": []}', "damaged"),
        ('{"format": 1, "champion": null, "releases": [{"id": 1}]}', "damaged"),
        ('{"format": 2}', "format 2"),
    ],
)
def test_a_ledger_that_cannot_be_read_is_not_taken_for_an_empty_one(text, message, tmp_path):
    (tmp_path / "champion.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Registry(FolderStore(tmp_path)).ledger()
