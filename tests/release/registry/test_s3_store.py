"""Stores that are not quite Amazon's, or that deny an operation, replayed on loopback."""

import runpy
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import pytest

from nightschool.core.errors import InputError, UnreachableError
from nightschool.core.s3 import DeniedError
from nightschool.flows.checks.doubt import DoubtError
from nightschool.flows.checks.store import check_store
from nightschool.release.registry.ledger import Entry
from nightschool.release.registry.registry import Registry
from nightschool.release.registry.retention import expendable
from nightschool.release.registry.s3_store import S3Store

HISTORY = runpy.run_path(str(Path(__file__).with_name("history.py")))


@pytest.fixture
def scripted_s3(monkeypatch):
    with runpy.run_path(str(Path(__file__).with_name("scripted_s3.py")))["serving"]() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
        yield server


@pytest.fixture
def registry(scripted_s3):
    return Registry(S3Store("s3://models/mine"))


def publish(registry, number):
    seen = registry.ledger()
    registry.promote(Entry(*HISTORY["upload"](registry, number)), seen)
    assert registry.ledger().champion == HISTORY["name"](number)


@pytest.mark.parametrize(
    ("operation", "permission"),
    [
        ("PutObject", "s3:PutObject"),
        ("GetObject", "s3:GetObject and s3:ListBucket"),
        ("ListObjectsV2", "s3:ListBucket"),
    ],
)
def test_a_denied_operation_is_named(operation, permission, registry, scripted_s3):
    scripted_s3.denied = {operation, "DeleteObject"}
    with pytest.raises(DeniedError, match=f"denied {operation}. Allow {permission} there"):
        check_store(registry)


def test_without_permission_to_delete_all_but_gc_works(registry, scripted_s3):
    scripted_s3.denied = {"DeleteObject"}
    with pytest.raises(DoubtError, match=r"Allow s3:DeleteObject there.* never deleted"):
        check_store(registry)
    publish(registry, 1)
    publish(registry, 2)
    with pytest.raises(DeniedError, match="denied DeleteObject"):
        registry.store.delete(expendable(registry, keep=1))
    assert registry.rollback(None).champion == HISTORY["name"](1)


def test_a_throttled_write_is_repeated_whole_after_a_pause(registry, scripted_s3, monkeypatch):
    pauses, last_write = [], {}

    def within_a_second_of_the_last(key):  # R2's rule, on a clock that only pauses advance.
        if sum(pauses) - last_write.get(key, -1) < 1:
            return True
        last_write[key] = sum(pauses)
        return False

    monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=pauses.append))
    scripted_s3.throttles = within_a_second_of_the_last
    assert "can be written to" in check_store(registry)
    for content in (b"first", b"second"):
        registry.store.write("key", BytesIO(content))
    assert scripted_s3.objects == {"mine/key": b"second"}
    publish(registry, 1)
    assert len(pauses) == 6  # Four for the probe, and one each for the key and the pointer.

    scripted_s3.throttles = lambda _: True
    with pytest.raises(UnreachableError, match="Try again later"):
        registry.store.write("key", BytesIO())


def test_a_store_that_ignores_conditions_serves_a_single_writer(registry, scripted_s3):
    scripted_s3.honours_conditions = False
    with pytest.raises(InputError, match=r"If-Match.*release\.single_writer=true"):
        check_store(registry)
    assert "can be written to" in check_store(registry, single_writer=True)
    assert not scripted_s3.objects
    publish(registry, 1)
    assert not registry.store.swap("champion.json", b"read long ago", b"lost")
