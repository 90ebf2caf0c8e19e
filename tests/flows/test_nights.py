"""Whole nights, through the real command."""

import json
import runpy
import socket
from pathlib import Path

import pytest

SCRIPTED_S3 = Path(__file__).parents[1] / "release/registry/scripted_s3.py"
WEIGHTS = "artifacts/quantize/model/model.safetensors"
BARELY_DISTILLED = ("distill.epochs=0.1", "distill.learning_rate=1e-6")


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "store_address",
    [
        pytest.param("s3", marks=pytest.mark.slow),
        pytest.param("folder", marks=pytest.mark.acceptance),
    ],
    indirect=True,
)
@pytest.mark.first
def test_four_nights_then_rollback_and_pull(finished, store_address, webhook):
    finished.environment["NIGHTSCHOOL_WEBHOOK_URL"] = webhook.url
    finished.set(f"release.store={store_address}", "release.gate.margin=0.2")
    first = (finished.root / WEIGHTS).read_bytes()
    cache = files(finished.root / ".dvc/cache")
    assert finished.night()["decision"] == "promoted"
    assert finished.night()["decision"] == "unchanged"

    finished.set(*BARELY_DISTILLED)
    worse = finished.night()
    assert worse["decision"] == "rejected"
    assert "a significant loss" in worse["why"]

    finished.set("distill.epochs=4", "distill.learning_rate=1e-3", "quantize.scheme=W4A16")
    finished.append("data/raw/new.csv", "question,answer\n")
    finished.append("data/raw/new.csv", "".join(f"0 + 0 + 0 + {n},{n}\n" for n in range(4)))
    assert finished.night()["decision"] == "promoted"
    second = (finished.root / WEIGHTS).read_bytes()
    decisions = [message["decision"] for message in webhook.messages]
    assert decisions == ["promoted", "unchanged", "rejected", "promoted"]

    listed = json.loads(finished("nightschool", "releases", "--json").stdout)
    newer, older = (release["id"] for release in listed["releases"])
    assert listed["champion"] == newer
    assert "data.sources.data/raw/new.csv" in [c["key"] for c in listed["decision"]["changes"]]
    finished("nightschool", "pull", "before")
    assert older in finished("nightschool", "rollback").stdout
    finished("nightschool", "pull", "after")
    finished("nightschool", "pull", newer, "named")
    pulled = [finished.root / name / "model.safetensors" for name in ("before", "after", "named")]
    assert [path.read_bytes() for path in pulled] == [second, first, second]
    run = {path.name for path in (finished.root / "after/run").iterdir()}
    assert {"report.html", "params.yaml", "dvc.lock", "versions.json", "decision.json"} < run

    assert len(files(finished.root / ".dvc/cache")) < 1.1 * len(cache)
    assert finished("nightschool", "gc").stdout == "Nothing to free.\n"
    assert finished.status() == {}


@pytest.mark.acceptance
def test_a_night_needs_no_permission_to_delete_but_does_need_the_pointer(finished):
    with runpy.run_path(str(SCRIPTED_S3))["serving"]() as store:
        store.denied, store.honours_conditions = {"DeleteObject"}, False
        finished.environment["AWS_ENDPOINT_URL_S3"] = store.url
        finished.set("release.store=s3://models/mine", "release.single_writer=true")
        night = finished("nightschool", "nightly", "--once", "--json")
        assert "Allow s3:DeleteObject" in night.stderr
        assert json.loads(night.stdout)["decision"] == "promoted"

        lost = json.loads(store.objects.pop("mine/champion.json"))
        refusal = finished("nightschool", "nightly", "--once", status=2).stderr
        assert "`nightschool releases --repair`" in refusal
        listed = json.loads(finished("nightschool", "releases", "--repair", "--json").stdout)
    assert listed["champion"] == lost["champion"]
    assert listed["releases"][0]["tried"]["transformers"]["reply"]


@pytest.mark.acceptance
def test_another_type_of_gguf_file_is_another_candidate(finished):
    assert finished.night()["decision"] == "promoted"
    finished.set("quantize.gguf=F16")
    second = finished.night()
    assert second["decision"] == "rejected"
    assert "GGUF file" in second["why"]


@pytest.mark.slow
def test_a_store_that_is_down_is_tried_again_and_then_reported(new, webhook):
    new.set("release.store=s3://models/mine", "nightly.retries=2", "nightly.retry_seconds=1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        new.environment |= {
            "AWS_ENDPOINT_URL_S3": "http://{}:{}".format(*deaf.getsockname()),
            "AWS_MAX_ATTEMPTS": "1",
            "NIGHTSCHOOL_WEBHOOK_URL": webhook.url,
        }
        stderr = new("nightschool", "nightly", "--once", status=1).stderr
    assert [line.rpartition(" in ")[2] for line in stderr.splitlines()[:-1]] == ["1 s.", "2 s."]
    [message] = webhook.messages
    assert message["decision"] == "failed"
    assert "s3://models/mine cannot be reached" in message["why"]
    assert not (new.root / "artifacts/ingest").exists()


@pytest.mark.slow
def test_bad_data_is_not_tried_again(new, webhook):
    new.environment["NIGHTSCHOOL_WEBHOOK_URL"] = webhook.url
    new.append("data/raw/bad.jsonl", "<!channel>\n" * 999)
    assert "Trying again" not in new("nightschool", "nightly", "--once", status=2).stderr
    [message] = webhook.messages
    assert "bad.jsonl" in message["why"]
    assert "<" not in message["text"]


@pytest.mark.acceptance
def test_a_night_has_a_time_limit(new):
    new.set("nightly.max_hours=0.003")
    new.make_a_source_with("sleep 600")
    assert "nightly.max_hours" in new("nightschool", "nightly", "--once", status=1).stderr
    new.wait_until(lambda: not new.processes())


def test_wrong_settings_reach_the_webhook_too(new, webhook):
    new.environment["NIGHTSCHOOL_WEBHOOK_URL"] = webhook.url
    webhook.statuses = [503]
    new.append("params.yaml", "nightly: {cron: never}\n")
    assert webhook.url not in new("nightschool", "nightly", "--once", status=2).stderr
    assert len(webhook.messages) == 2
    assert "nightly.cron" in webhook.messages[1]["why"]
