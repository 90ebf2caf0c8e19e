"""The generated problems of the calculator and sql recipes."""

import pytest

from nightschool.config.editing import edited
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems, read_rows
from nightschool.examples import large_numbers, shop
from nightschool.flows.commands.init import init
from nightschool.stages import pin
from nightschool.stages.process import run_stage


@pytest.mark.parametrize(
    ("recipe", "files"), [("calculator", large_numbers.FILES), ("sql", shop.FILES)]
)
def test_every_problem_is_kept_and_its_solution_is_right(
    recipe, files, tiny, tmp_path, request, monkeypatch
):
    if recipe == "calculator":
        request.getfixturevalue("sandbox")
    init(tmp_path, recipe)
    monkeypatch.chdir(tmp_path)
    workspace = Workspace(tmp_path)
    changes = [
        f"model.name={tiny.location}",
        "difficulty.enabled=false",
        "synthesize.enabled=false",
    ]
    workspace.params.write_text(edited(workspace.params, changes))
    pin.run(workspace)
    for stage in ("ingest", "curate", "difficulty", "synthesize"):
        run_stage(workspace, stage, RuntimeSettings())
    assert {split: len(read_problems(workspace.split(split))) for split in files} == files
    traces = read_rows(workspace.traces)
    assert len(traces) == files["train"]
    if recipe == "calculator":
        assert all(f">{each['answer']}</tool_result>" in each["response"] for each in traces)
