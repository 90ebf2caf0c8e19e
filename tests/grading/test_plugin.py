"""The user's own grader, starting from the examples in docs/plugins.md."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nightschool import Problem, Verdict
from nightschool.config.editing import edited
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import parse_whole
from nightschool.config.yaml import read_yaml
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems
from nightschool.stages import pin
from nightschool.stages.process import run_stage
from nightschool.training.rl.custom_rewards import CustomRewards, check_unedited

DOC = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
LISTS = "plugins/lists.py:grade"


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A workspace with the page's files and settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for folder in ("plugins", "data", "base"):
        (tmp_path / folder).mkdir()
    for code, file in re.findall(r"```python\n(# (\S+)\n.*?)```", DOC, re.DOTALL):
        assert code.count("\n") < 20
        (tmp_path / file).write_text(code)
    settings = "".join(re.findall(r"```yaml\n(.*?)```", DOC, re.DOTALL))
    (tmp_path / "params.yaml").write_text(f"{settings}model: {{name: base}}\n")
    shutil.copy(Path(__file__).parents[2] / "dvc.yaml", tmp_path)
    (tmp_path / "base/config.json").write_text("{}")
    write(tmp_path / "data/lists.jsonl", {"question": "Which flag?", "answer": "red, white"})
    return tmp_path


def write(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def own(root, body, answer="7"):
    (root / "mine.py").write_text(
        f"from nightschool import Verdict\ndef grade(problem, response):\n    {body}\n"
    )
    return Problem("How many?", answer, grader="mine.py:grade")


def nightschool(folder, *arguments):
    command = [Path(sys.executable).with_name("nightschool"), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return [json.loads(line) for line in done.stdout.splitlines()], done


def test_the_documented_grader_mixes_with_others_and_sees_no_reasoning(root, graders):
    flag = Problem("Which flag?", "red, white", grader=LISTS)
    responses = ["Answer: White, red", "Answer: red", "<think>\nAnswer: red, white\n</think>"]
    verdicts = graders.grade_all([flag] * 3 + [Problem("", "7")], [*responses, r"\boxed{7}"])
    assert [verdict.score for verdict in verdicts] == [1, 0.5, 0, 1]
    assert [graders.grade(flag, "white, red", lenient=each).score for each in (False, True)] == [
        0,
        1,
    ]


def test_the_documented_reward_runs(root):
    settings = parse_whole(read_yaml(root / "params.yaml"), "the page")
    rewards = CustomRewards(Workspace(root), settings.rl.rewards, settings.runtime)
    earned = rewards([Problem("", "")] * 2, ["a b c d", "a a a a"])
    assert earned == [{"variety": 1}, {"variety": 0.5}]


def test_it_opens_files_by_their_paths_from_the_workspace(root):
    own(root, "return Verdict(1.0, open('base/config.json').read(), '')")
    write(root / "data/more.jsonl", {"question": "Q", "answer": "7", "response": "7"})
    (verdict,), _ = nightschool(root / "data", "grade", "more.jsonl", "--grader", "mine.py:grade")
    assert verdict["extracted"] == "{}"


def test_check_and_grade_find_it_from_any_folder_of_the_workspace(root):
    write(root / "data/more.jsonl", {"question": "Q", "answer": "red", "response": "Answer: red"})
    (verdict,), _ = nightschool(root / "data", "grade", "more.jsonl", "--grader", LISTS)
    assert verdict == {"correct": True, "extracted": "red", "reason": "1 of 1 items"}
    (problem,), _ = nightschool(root / "data", "check", "more.jsonl", "--grader", LISTS)
    assert (problem["grader"], problem["answer"]) == (LISTS, "red")

    (root / "plugins/lists.py").write_text("import absent_one\ndef grade(): ...")
    rows, done = nightschool(root, "check", "data/lists.jsonl")
    assert (rows, done.returncode) == ([], 2)
    assert "(plugins/lists.py, line 1)" in done.stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return int(response)", r"raised ValueError: .*\(mine.py, line 3\) on the response 'six'"),
        ("raise SystemExit", "raised SystemExit"),
        ("response == problem.answer", "returned None on the response 'six' to 'How many"),
        ("return True", "returned True"),
        ("return Verdict(7, None, '')", "from 0 to 1"),
        ("return Verdict(float('nan'), None, '')", "from 0 to 1"),
        ("return Verdict(1, 6, '')", "a text or None"),
    ],
)
def test_a_broken_grader_stops_the_work(body, message, root, graders):
    with pytest.raises(InputError, match=message):
        graders.grade(own(root, body), "six")


def test_it_stays_on_the_main_thread_beside_programs(root, graders):
    problem = own(root, "import threading; return Verdict(1, threading.current_thread().name, '')")
    verdicts = graders.grade_all([Problem("", "assert f()", grader="code"), problem], ["", "7"])
    assert [verdict.extracted for verdict in verdicts] == [None, "MainThread"]


def test_a_reward_that_was_edited_since_it_was_pinned_is_refused(root):
    workspace, file = Workspace(root), root / "plugins/style.py"
    pin.run(workspace)
    file.write_text(file.read_text() + "VERSION = 2\n")
    with pytest.raises(InputError, match=r"style\.py:variety has changed since the run began"):
        check_unedited(workspace, ["plugins/style.py:variety"])
    pin.run(workspace)
    check_unedited(workspace, ["plugins/style.py:variety"])


def test_a_failure_is_never_right(root, graders):
    problem = own(root, "return Verdict(True, None, 'down', failed=True)")
    assert graders.grade(problem, "7") == Verdict(0.0, None, "down", failed=True)


def test_a_problem_that_needs_no_answer_is_dropped_and_an_unlabelled_one_is_never_right(
    root, graders
):
    body = "return Verdict(response in problem.answer, response, '')"
    assert graders.reference_fault(own(root, body)) == "the grader accepts an empty response"
    verdict = graders.grade(own(root, body, answer=""), "")
    assert (verdict.score, verdict.extracted) == (0, "")


def test_only_its_own_problems_change_with_its_code_and_stale_ones_are_refused(root, graders):
    workspace, file = Workspace(root), root / "plugins/lists.py"
    write(root / "data/sums.jsonl", {"question": "3 + 4", "answer": "7"})
    write(root / "data/lists.jsonl", {"question": "Which?", "answer": ["a", 1.5, {"b": 2}]})
    sources = f"data.sources=[data/sums.jsonl, {{path: data/lists.jsonl, grader: '{LISTS}'}}]"
    workspace.params.write_text(edited(workspace.params, [sources]))

    def ingested():
        pin.run(workspace)
        run_stage(workspace, "ingest", RuntimeSettings())
        return read_problems(workspace.artifacts("ingest") / "problems.parquet")

    listed, summed = ingested()
    assert json.loads(listed.answer) == ["a", 1.5, {"b": 2}]
    file.write_text(file.read_text() + "# A remark.\n")
    assert ingested() == [listed, summed]
    file.write_text(file.read_text() + "VERSION = 2\n")
    assert [each in (listed, summed) for each in ingested()] == [False, True]
    with pytest.raises(InputError, match="has changed since its problems were read"):
        graders.grade(listed, "Answer: a")


def test_a_pickled_copy_finds_the_plugin_from_another_folder(root, graders, monkeypatch):
    problem = own(root, "return Verdict(response == '7', response, '')")
    assert graders.grade(problem, "7").correct
    monkeypatch.chdir(root.parent)
    assert pickle.loads(pickle.dumps(graders)).grade(problem, "7").correct
