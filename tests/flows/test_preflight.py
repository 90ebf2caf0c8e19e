import json

import pytest

from nightschool.config.settings import parse_settings
from nightschool.errors import InputError
from nightschool.flows.preflight import check_models
from nightschool.workspace import Workspace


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
