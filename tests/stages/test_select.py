"""The select stage, and the problems that RL is then given."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from nightschool.config.editing import edited
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import parse_whole, read_settings
from nightschool.core.console import tally
from nightschool.core.errors import InputError
from nightschool.core.hashing import file_hash
from nightschool.core.records import read_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.difficulty import ROUTES, measured_counts, routed_problems
from nightschool.data.tables import DIFFICULTY, PROBLEMS, problem_row, read_rows, write_rows
from nightschool.data.training_set import TRAINED_PROBLEMS, problem_version
from nightschool.examples.sums import digit_sum
from nightschool.flows.checks.models import check_before
from nightschool.models.checkpoint import named_checkpoint, pass_on
from nightschool.models.warm_start import Start
from nightschool.pins.start import StartLock, foundation
from nightschool.stages import pin
from nightschool.stages.process import run_stage
from nightschool.training.rl.problems import read_rl_problems

SUMS = [digit_sum(a, b, 3) for a in range(5) for b in range(6)]

GRADERS = """
from itertools import cycle
from nightschool import Verdict

PARTS = cycle([0.25, 0.5])

def scored(problem, response, lenient=False):
    scores = {"any": 1.0, "lenient": float(lenient), "half": 0.5, "parts": next(PARTS)}
    return Verdict(scores[problem.answer], response, "")
"""


@pytest.fixture
def workspace(smoke, tmp_path):
    workspace = Workspace(shutil.copytree(smoke, tmp_path / "w"))
    curate(workspace, SUMS)
    start_rl_from(workspace, "models/base")
    return workspace


def curate(workspace, train):
    """Difficulty finds every problem hard."""
    workspace.output("curate")
    write_rows(workspace.split("train"), map(problem_row, train), PROBLEMS)
    rows = [{"id": each.id, "samples": 2, "correct": 0, "route": "hard"} for each in train]
    write_rows(workspace.output("difficulty") / "difficulty.parquet", rows, DIFFICULTY)


def start_rl_from(workspace, model):
    pass_on(workspace, "prefer", named_checkpoint(workspace, model))


def select(workspace, *changes):
    """Gives the number of samples drawn."""
    workspace.params.write_text(edited(workspace.params, changes))
    pin.run(workspace)
    before = tally["generated"]
    run_stage(workspace, "select", RuntimeSettings())
    return tally["generated"] - before


def table(workspace):
    return {row["id"]: row for row in read_rows(workspace.artifacts("select") / "select.parquet")}


def given_to_rl(workspace):
    return read_rl_problems(workspace, read_settings(workspace.params).rl)


def test_rl_goes_by_the_model_that_it_starts_from(workspace):
    assert select(workspace, "select.easy_from=0.75") == 30 * 4
    rows, first = table(workspace).values(), workspace.select_hash.read_text()
    routes = ["hard", "learnable", "learnable", "easy", "easy"]
    assert [row["route"] for row in rows] == [routes[row["correct"]] for row in rows]
    assert {row["route"] for row in rows} == {*routes}
    given = given_to_rl(workspace)
    assert [each.id for each in given.problems] == [r["id"] for r in rows if 0 < r["correct"] < 3]
    assert given.measured == {row["id"]: (row["correct"], 4 - row["correct"]) for row in rows}
    assert len([*routed_problems(workspace, ["hard"], "prefer.routes")]) == 30

    start_rl_from(workspace, "models/teacher")
    select(workspace)
    right = [sum(row["correct"] for row in each) for each in (rows, table(workspace).values())]
    assert right[1] > right[0] + 15
    assert workspace.select_hash.read_text() != first


def test_a_limit_chooses_by_content_and_raising_it_samples_only_the_rest(workspace, monkeypatch):
    unlabelled = replace(digit_sum(9, 9, 9), answer="")
    curate(workspace, [*SUMS, unlabelled])
    assert select(workspace, "select.problems=10") == 10 * 4
    rows = table(workspace)
    assert (rows[unlabelled.id]["samples"], rows[unlabelled.id]["route"]) == (0, "learnable")
    assert read_manifest(workspace.artifacts("select"))["counts"]["left_out"] == 20
    on_any_route = routed_problems(workspace, ROUTES, "rl.routes", "select")
    assert [each.id for each, _ in on_any_route] == [*rows]

    curate(workspace, [unlabelled, *SUMS[::-1]])
    with monkeypatch.context() as patch:
        patch.delattr("nightschool.rollouts.streaming.verdicts_on")
        assert select(workspace) == 0
    assert table(workspace) == rows
    assert select(workspace, "select.problems=12") == 2 * 4


def test_samples_are_graded_as_rl_grades_them(workspace):
    (workspace.root / "graders.py").write_text(GRADERS)
    answers = ("any", "lenient", "half", "parts")
    grader = "graders.py:scored"
    curate(workspace, [replace(SUMS[n], answer=a, grader=grader) for n, a in enumerate(answers)])
    start_rl_from(workspace, "models/teacher")
    select(workspace)
    routes = [row["route"] for row in table(workspace).values()]
    assert routes == ["easy", "hard", "hard", "learnable"]

    select(workspace, "rl.max_tokens=1")  # Every sample is cut off.
    with pytest.raises(InputError, match=r"RL starts from: 4 are hard\. Add a route to rl\.routes"):
        given_to_rl(workspace)


def test_a_warm_start_measures_what_rl_may_use_and_goes_on_if_none_can_teach(workspace, capsys):
    trained = workspace.starts / "release/trained.parquet"
    trained.parent.mkdir(parents=True)
    old = [row | {"version": problem_version(row)} for row in map(problem_row, SUMS[:12])]
    write_rows(trained, [row | {"learnt": True} for row in old], TRAINED_PROBLEMS)
    start = Start("release", file_hash(trained))
    shared = foundation(workspace, read_settings(workspace.params))
    StartLock(start, start, foundation=shared).write(workspace)

    select(workspace, "model.start=champion", "model.replay=0.25", "rl.max_tokens=1")
    measured = table(workspace)
    assert len(measured) == 18 + 3
    assert {each.id for each in SUMS[12:]} < {*measured}
    assert [each.id for each in given_to_rl(workspace).problems] == [*measured]
    assert "21 are hard" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("change", ["select.enabled=false", "rl.enabled=false"])
def test_disabled_it_writes_constant_bytes_and_rl_goes_by_difficulty(change, workspace):
    def outputs():
        return {file.name: file.read_bytes() for file in workspace.artifacts("select").iterdir()}

    assert select(workspace, change) == 0
    before = outputs()
    assert before["table.hash"] == b""
    assert measured_counts(workspace, "select") == {each.id: (0, 2) for each in SUMS}
    with pytest.raises(InputError, match="for the base model: 30 are hard"):
        given_to_rl(workspace)
    shutil.rmtree(workspace.artifacts("curate"))
    select(workspace, "seed=5", "select.samples=3")
    assert outputs() == before


def test_disabled_it_imports_neither_arrow_nor_torch(workspace):
    select(workspace, "select.enabled=false")
    script = (
        "import sys\nfrom nightschool.stages.process import *\n"
        "run_stage(Workspace(Path.cwd()), 'select', RuntimeSettings())\n"
        "print({'pyarrow', 'torch'} & {*sys.modules})"
    )
    found = subprocess.check_output([sys.executable, "-c", script], cwd=workspace.root, text=True)
    assert found == "set()\n"


def test_difficultys_routes_do_not_stop_sft_when_select_will_measure_again(workspace):
    write_rows(workspace.split("dev"), [], PROBLEMS)
    pin.run(workspace)
    settings = read_settings(workspace.params)
    check_before("sft", workspace, settings)
    off = settings.select.model_copy(update={"enabled": False})
    with pytest.raises(InputError, match="30 are hard"):
        check_before("sft", workspace, settings.model_copy(update={"select": off}))


def test_an_older_graph_keeps_the_output_of_a_users_stage_that_has_a_name_of_ours(workspace):
    graph = workspace.root / "dvc.yaml"
    graph.write_text(graph.read_text().replace("format: 5", "format: 4"))
    (workspace.output("search") / "index").write_text("mine")
    pin.run(workspace)
    assert (workspace.artifacts("search") / "index").read_text() == "mine"


def test_dvc_alone_does_not_ignore_select_in_an_older_graph(workspace):
    graph = workspace.root / "dvc.yaml"
    graph.write_text(graph.read_text().replace("format: 5", "format: 3"))
    with pytest.raises(InputError, match="`nightschool status` adds the stage"):
        pin.run(workspace)


def test_the_settings_that_are_left_out_are_rls():
    def sampling(**own):
        rl = {"rollouts": 6, "temperature": 0.8}
        values = {"prompt": {"max_tokens": 99}, "rl": rl, "select": {"enabled": True, **own}}
        found = parse_whole(values, "test").select
        return found.samples, found.temperature, found.max_tokens

    assert sampling() == (6, 0.8, 99)
    assert sampling(samples=8, temperature=1.0, max_tokens=512) == (8, 1.0, 512)
    with pytest.raises(InputError, match=r"Raise select\.samples, or add a route"):
        sampling(samples=1)


def test_easy_to_hard_can_go_by_select_alone():
    values = {"difficulty": {"enabled": False}, "rl": {"select": "easy_to_hard"}}
    assert parse_whole(values | {"select": {"enabled": True}}, "test").select.enabled
    with pytest.raises(InputError, match="enable difficulty or select"):
        parse_whole(values, "test")
