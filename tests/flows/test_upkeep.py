"""`gc` and `doctor`."""

import shutil
import socket

import pytest


@pytest.mark.slow
@pytest.mark.xdist_group("finished")
def test_gc_frees_earlier_runs_and_nothing_else(finished):
    def stored():
        kept_in = (".dvc/cache", ".nightschool/samples", "artifacts")
        return {p for folder in kept_in for p in (finished.root / folder).rglob("*") if p.is_file()}

    for version in ("old", "new"):
        (finished.root / "mine.txt").unlink(missing_ok=True)
        finished.append("mine.txt", version)
        finished("dvc", "add", "mine.txt")
    finished.set("quantize.enabled=false")
    finished("dvc", "repro")
    before = stored()
    planned = finished("nightschool", "gc", "--dry-run").stdout
    assert "earlier runs" in planned
    assert stored() == before

    assert finished("nightschool", "gc").stdout == planned.replace("Would free", "Freed")
    gone = before - stored()
    assert len([path for path in gone if "runs" in path.parts]) == 4
    assert len([path for path in gone if path.suffix == ".sqlite"]) >= 1
    assert b"old" in [path.read_bytes() for path in stored() if "cache" in path.parts]
    shutil.rmtree(finished.root / "artifacts")
    assert finished.run()["ran"] == []
    finished.set("quantize.enabled=true")
    assert list(finished.status()["stale"]) == ["quantize", "evaluate@distill", "evaluate@quantize"]


def test_doctor_names_what_is_wrong_and_goes_on(new):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = "http://{}:{}/v1".format(*deaf.getsockname())
        new.set("synthesize.teacher={model: big}", f"runtime.endpoint.url={url}")
        lines = new("nightschool", "doctor", status=1).stdout.splitlines()
    verdicts = {line.split()[1]: line.split()[0] for line in lines if not line.startswith(" ")}
    assert verdicts == {
        **dict.fromkeys(["inputs", "device", "memory", "disk", "store"], "ok"),
        "endpoint": "failed",
    }
