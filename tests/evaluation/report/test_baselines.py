"""Outside models in a real run: a folder, and one behind a server on loopback."""

import html
import json
from statistics import fmean

import pytest
from pydantic import ValidationError

from nightschool.config.stages.sampling import EvaluateSettings
from nightschool.core.stages import STAGES
from nightschool.core.stats import gain_interval
from nightschool.data.tables import read_rows
from nightschool.examples.sums import digit_sums

SUMS = {each.question: each for each in digit_sums(pretraining=False)}


def verdicts(run, folder):
    rows = read_rows(run.root / "artifacts/evaluate" / folder / "answers.parquet")
    return [row["correct"] for row in rows if row["split"] == "test"]


def test_they_stand_beside_the_models_and_are_asked_once(run, server):
    def script(exchange):
        """One model is always right, and the other never."""
        right = SUMS[exchange.question].answer if exchange.question in SUMS else "77"
        exchange.complete(f"\\boxed{{{right if exchange.body['model'] == 'sft' else -1}}}")

    server.script, before = script, run.json()
    baselines = ["models/teacher", {"model": "sft"}, {"model": run.markup, "revision": "2"}]
    run.endpoint = {"url": server.url}
    changes = f"evaluate.baselines={json.dumps(baselines)}", f"runtime.endpoint.url={server.url}"
    run("evaluate@base report", *changes)

    metrics = run.json()
    names = ["models/teacher", "sft", f"{run.markup}@2"]
    assert list(metrics["baselines"]) == names
    teacher, oracle, never = metrics.pop("baselines").values()
    assert metrics == before
    own, final = verdicts(run, "base/baselines/1"), verdicts(run, "sft")
    assert teacher["accuracy"] == pytest.approx(fmean(own), abs=1e-4)
    assert teacher["final_gain_ci95"] == pytest.approx(gain_interval(own, final), abs=1e-4)
    on_base = gain_interval(verdicts(run, "base"), own)
    assert teacher["gain_ci95"] == pytest.approx(on_base, abs=1e-4)
    assert teacher["bytes"] == (run.root / "models/teacher/model.safetensors").stat().st_size
    assert (oracle["served"], "bytes" in oracle, "speed" in oracle) == (True, False, False)
    for figures, accuracy in ((oracle, 1), (never, 0)):
        parts = figures, figures["dev"], figures["benchmarks"][run.markup]
        assert [each["accuracy"] for each in parts] == [accuracy] * 3
    assert oracle["dev"]["n"] == metrics["dev"]["base"]["n"]

    page = (run.root / "reports/report.html").read_text()
    assert "<img" not in page
    text = html.unescape(page)
    assert f"final model solves {metrics['models']['sft']['accuracy']:.1%}" in text
    assert "It is behind the baseline sft (" in text
    assert f"It is ahead of the baseline {names[2]} (" in text

    asked = len(server.exchanges)
    assert run("evaluate@base evaluate@sft") == 0
    assert len(server.exchanges) == asked
    assert not (run.workspace.artifacts("evaluate@sft") / "baselines").exists()


@pytest.mark.slow
def test_a_served_one_has_no_loss_on_demonstrations(run, server):
    rows = [{"question": each.question, "answer": each.solution} for each in [*SUMS.values()][:60]]
    (run.root / "replies.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run.endpoint = {"url": server.url}
    run(
        " ".join(STAGES),
        "data.sources=[{path: replies.jsonl, grader: none}]",
        "evaluate.baselines=[{model: big}, models/teacher]",
        f"runtime.endpoint.url={server.url}",
    )
    served, teacher = run.json()["baselines"].values()
    assert (served, server.exchanges) == ({"served": True}, [])
    assert teacher["loss_per_byte"] > 0 < teacher["dev"]["loss_per_byte"]
    assert "The baseline big has no score" in (run.root / "reports/report.html").read_text()


@pytest.mark.parametrize(
    ("baselines", "message"),
    [
        (["models/teacher", " ./models/teacher/"], "listed twice"),
        ([{"model": "big"}, {"model": "big", "extra": {"top_k": 1}}], "by their revision"),
        ([{"model": "big", "url": "http://localhost"}], "move url to runtime.endpoint"),
        ([""], "at least 1 character"),
        ([None], "valid string"),
    ],
)
def test_a_mistake_is_reported_once(baselines, message):
    with pytest.raises(ValidationError, match=message) as caught:
        EvaluateSettings(baselines=baselines)
    assert caught.value.error_count() == 1
