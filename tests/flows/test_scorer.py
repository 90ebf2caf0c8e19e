"""A scorer in a whole workspace: what it reruns, the report, a release and a rehearsal."""

import json

import pytest

pytestmark = pytest.mark.acceptance


def test_a_scorer_retrains_nothing_and_travels_in_the_release(finished):
    finished.set("scorer.enabled=true", "scorer.kind=process", "search.precision=0.95")
    assert finished.run()["ran"] == ["scorer", "search", "report"]
    metrics = json.loads((finished.root / "reports/metrics.json").read_text())
    assert list(metrics["scaling"]["quantize"]["best_of_k"]) == ["1", "2", "4", "8"]
    assert metrics["scorer"]["held_out"]["auroc"] > 0.5
    assert "Searching with the scorer" in (finished.root / "reports/report.html").read_text()
    assert "confidence" in finished("nightschool", "show", "search").stdout

    finished.night()
    finished("rm", "-r", "artifacts/scorer", "artifacts/search")
    asked = finished("nightschool", "ask", "1 + 2 + 3", "--model", "champion", "--search")
    assert "The confidence is" in asked.stderr
    assert "warning" not in asked.stderr


@pytest.mark.parametrize("kind", ["process", "pairwise"])
def test_a_scorer_is_rehearsed(kind, finished):
    reward = "rl.process={}" if kind == "process" else "rl.rewards={v: {scorer: true}}"
    finished.set("scorer.enabled=true", f"scorer.kind={kind}", reward)
    stages = json.loads(finished("nightschool", "rehearse", "--json").stdout)["stages"]
    seconds = {each["name"]: each["seconds"] for each in stages}
    assert seconds["scorer"] > seconds["sft"]
    assert seconds["search"] > seconds["prefer"]
