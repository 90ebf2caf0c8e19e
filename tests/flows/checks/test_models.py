import json
import sys

import pytest

from nightschool.config.settings import parse_settings
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import PROBLEMS, problem_row, write_rows
from nightschool.flows.checks.models import check_models
from nightschool.flows.run import Run
from nightschool.types.problem import Problem


@pytest.mark.parametrize(
    ("config", "stage"),
    [
        ({"text_config": {}}, "distill"),
        ({"model_type": "gpt2"}, "quantize"),
        ({"hidden_size": 64, "intermediate_size": 100}, "quantize"),
    ],
)
def test_a_model_that_a_late_stage_cannot_take_is_refused_early(config, stage, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    values = {"model": {"name": "."}}
    with pytest.raises(InputError, match=f"{stage}.enabled=false"):
        check_models(Workspace(tmp_path), parse_settings(values, ""))
    check_models(Workspace(tmp_path), parse_settings(values | {stage: {"enabled": False}}, ""))


def test_pairs_that_hold_a_gate_problem_stop_a_run_in_which_nothing_is_stale(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.output("curate")
    for split in ("dev", "gate", "test", "benchmark"):
        write_rows(workspace.split(split), [problem_row(Problem(split, "1"))], PROBLEMS)
    (tmp_path / "pairs.csv").write_text("prompt,chosen,rejected\ngate,a,b\n")
    settings = parse_settings({"prefer": {"enabled": True, "pairs": "pairs.csv"}}, "")
    run = Run(workspace, settings, cached=["prefer"])
    run.graph = {"prefer": []}
    with pytest.raises(InputError, match="1 of the gate problems"):
        run.up_to([])


@pytest.mark.parametrize(
    ("reward", "message"),
    [({"function": "mine.py:f"}, "does not import"), ({"model": "."}, "is a LlamaForCausalLM")],
)
def test_a_reward_that_cannot_load_is_refused_early(reward, message, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["LlamaForCausalLM"]}))
    (tmp_path / "mine.py").write_text("import absent_one\ndef f(problem, response): ...\n")
    settings = parse_settings({"model": {"name": "."}, "rl": {"rewards": {"mine": reward}}}, "")
    with pytest.raises(InputError, match=message):
        check_models(Workspace(tmp_path), settings)
