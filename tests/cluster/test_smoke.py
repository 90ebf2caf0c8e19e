import json
import shutil

import pytest

from nightschool.core.records import read_manifest
from nightschool.core.stages import MODELS
from nightschool.data.tables import read_rows

EVALUATIONS = [f"evaluate@{model}" for model in MODELS if model != "prefer"]


@pytest.mark.acceptance
def test_smoke_runs_on_two_nodes_and_evaluates_as_one_process_does(cluster, workspace, nightschool):
    def evaluations():
        folders = [workspace / "artifacts" / stage.replace("@", "/") for stage in EVALUATIONS]
        on_workers = {"machine" in read_manifest(folder) for folder in folders}
        return on_workers, [read_rows(folder / "answers.parquet") for folder in folders]

    nightschool("set", f"runtime.ray_address={cluster.address}")
    assert {"rl", "report", *EVALUATIONS} <= set(json.loads(nightschool("run", "--json"))["ran"])
    on_workers, answers = evaluations()
    assert on_workers == {True}

    nightschool("set", "runtime.ray_address=null")
    assert json.loads(nightschool("run", "--json"))["ran"] == []

    shutil.rmtree(workspace / ".nightschool/samples")
    again = json.loads(nightschool("run", "--json", "--force", *EVALUATIONS))
    assert again["samples"]["evaluate@base"]["generated"] >= len(answers[0]) > 0
    assert evaluations() == ({False}, answers)
