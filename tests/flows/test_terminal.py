import json
import re

from nightschool.core.workspace import Workspace
from nightschool.flows.terminal import print_scores


def figures(accuracy, **more):
    shared = {"n": 10, "ci95": [0, 1], "gain_ci95": [0, 0], "format_rate": 1, "mean_tokens": 5}
    return {"accuracy": accuracy, **shared, **more}


def test_baselines_follow_the_runs_models_even_under_a_stages_name(tmp_path, capsys):
    metrics = {
        "models": {"base": figures(0.1, bytes=10**6), "sft": figures(0.5, bytes=10**6)},
        "baselines": {"sft": figures(0.9, served=True), "unscored": {"served": True}},
    }
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports/metrics.json").write_text(json.dumps(metrics))
    print_scores(Workspace(tmp_path))
    printed = capsys.readouterr().out
    rows = re.findall(r"^(\S+) +([\d.]+)%", printed, re.M)
    assert rows == [("base", "10.0"), ("sft", "50.0"), ("[1]", "90.0")]
    assert "[1] is the baseline sft." in printed
    assert "unscored" not in printed
