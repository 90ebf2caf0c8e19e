"""The manual's environment through the whole graph and the gate, by the real commands."""

import json
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs/environments.md"


@pytest.fixture
def game(new):
    """A smoke workspace after the manual's own commands, up to `run`."""
    code, commands = re.findall(r"```(?:python|sh)\n(.*?)```", DOCS.read_text(), re.DOTALL)
    (new.root / "plugins").mkdir()
    (new.root / "plugins/guess.py").write_text(code)
    new("sh", "-ec", commands.partition("nightschool run")[0])
    new.set("sft={learning_rate: 1.0e-3, epochs: 20}", "rl.steps=2", "rl.advantage=gigpo")
    new.set("quantize={method: rtn, max_tokens: 24}", "merge={method: linear, weights: [0.5]}")
    return new


@pytest.mark.slow
def test_every_stage_and_the_gate_play_it(game):
    night = game.night()
    assert night["decision"] == "promoted", night["why"]
    models = game.metrics()
    assert list(models) == ["base", "sft", "rl", "merge", "distill", "quantize"]
    assert models["base"]["accuracy"] < 0.3
    assert models["quantize"]["accuracy"] > 0.7
    assert 1 < models["quantize"]["mean_turns"] <= 3
    assert "mean_turns" in (game.root / "artifacts/rl/health.csv").read_text()

    report = (game.root / "reports/report.html").read_text()
    shown = game("nightschool", "show", "evaluate@sft").stdout
    for text in (report, shown):
        assert "Guess 1 to 7." in text
        assert re.search(r"turn [23], reward 1:", text)
    assert "Mean turns" in report

    game.append("plugins/guess.py", "# A remark.\n")
    assert game.status() == {}
    game.append("plugins/guess.py", "VERSION = 2\n")
    assert "plugins/guess.py:Guess" in game.status()["stale"]["ingest"]


@pytest.mark.acceptance
def test_a_teachers_episodes_train_and_an_edit_reuses_the_samples(game):
    game.set("rl.turn_credit.discount=0.9")
    game("nightschool", "rehearse")
    game.run("sft")
    game("cp", "-rL", "artifacts/sft/model", "player")
    plugin = game.root / "plugins/guess.py"
    plugin.write_text(plugin.read_text().replace("def expert", "def unused"))
    game.set("synthesize.teacher=player", "prefer.enabled=true", "distill.method=on_policy")
    game.set("distill.max_tokens=24", "distill.epochs=0.2")
    run = game.run()
    assert run["samples"]["difficulty"]["generated"] == 0
    counts = json.loads((game.root / "artifacts/synthesize/manifest.json").read_text())["counts"]
    assert counts["from_solutions"] == 0 < counts["from_teacher"]
    assert game.metrics()["sft"]["accuracy"] > 0.7
