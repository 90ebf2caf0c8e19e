import inspect
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from nightschool.config.yaml import read_yaml
from nightschool.core.stages import MODELS, STAGES, TRAINING, lineage

GRAPH = read_yaml(Path(__file__).parents[2] / "dvc.yaml")["stages"]


def test_dvc_yaml_has_the_stages_and_inputs_of_the_table():
    deps = {name: stage.get("deps") for name, stage in GRAPH.items() if name != "evaluate"}
    for item in GRAPH["evaluate"]["foreach"]:
        each = GRAPH["evaluate"]["do"]["deps"]
        deps[f"evaluate@{item}"] = [dep.replace("${item}", item) for dep in each]
    assert deps.pop("pin") is None
    assert {name: sorted(paths) for name, paths in deps.items()} == {
        name: sorted(f"artifacts/{path}" for path in (f"pin/{name}.json", *stage.inputs))
        for name, stage in STAGES.items()
    }


@pytest.mark.parametrize("stage", STAGES.values(), ids=list(STAGES))
def test_a_stage_takes_the_settings_that_the_table_pins(stage):
    run = import_module(f"nightschool.stages.{stage.module}").run
    offered = {"workspace", "item", "runtime", "start", "reads_images"}
    taken = set(inspect.signature(run).parameters) - offered
    assert taken == {*stage.settings, *(["expectations"] if stage.suite else [])}
    assert not stage.parent or f"{stage.parent}/model" in stage.inputs


def test_a_models_lineage_leads_from_the_base_model():
    assert lineage("base") == []
    assert lineage("rl") == ["sft", "prefer", "rl"]
    assert ("base", *lineage("quantize")) == MODELS


def test_a_stage_that_only_handles_data_or_samples_imports_no_torch():
    heavy = {*MODELS, *TRAINING}
    light = ["process", *sorted({each.module for each in STAGES.values()} - heavy)]
    script = "".join(f"import nightschool.stages.{name}\n" for name in light)
    script += "import sys; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
