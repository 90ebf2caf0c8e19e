"""The built-in environments, and reasoning-gym's generators."""

import sqlite3
from contextlib import closing

import pytest

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import parse_whole
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.rejection_sampling import worked_solutions

SUM = {"question": "What is 6 times 7?", "answer": "42"}
LAKE = {"id": "FrozenLake-v1", "render_mode": "ansi", "is_slippery": False, "desc": ["SF", "HG"]}
LAKE["actions"] = ["left", "down", "right", "up"]


def seen(trajectory):
    return [message.content for turn in trajectory.turns for message in turn.observation]


def python(*cells):
    return [*(f"<python>{cell}</python>" for cell in cells), "\\boxed{42}"]


@pytest.mark.usefixtures("sandbox")
class TestPython:
    def test_variables_last_for_one_episode(self, tasks, play):
        problems = tasks([SUM, SUM | {"question": "And again?"}], environment="python")
        for each in play(problems, python("x", "x = 6", "input()", "x * 7")):
            unknown, nothing, no_input, product = seen(each)
            assert "NameError" in unknown
            assert "EOFError" in no_input
            assert (nothing, product, each.verdict.correct) == ("(no output)", "42", True)

    def test_a_cell_past_a_limit_is_the_models_fault(self, tasks, play):
        problems = tasks([SUM], environment="python", episodes={"python": {"seconds": 1}})
        (played,) = play(problems, python("x = 1", "while True: pass", "'x' in dir()"))
        assert "its variables are lost" in seen(played)[1]
        assert (seen(played)[2], played.verdict.correct) == ("False", True)

    def test_the_workspace_is_out_of_reach(self, tasks, play, tmp_path):
        reading = f"open({str(tmp_path / 'tasks.jsonl')!r}).read()"
        (played,) = play(tasks([SUM], environment="python"), python(reading))
        assert "FileNotFoundError" in seen(played)[0]

    @pytest.mark.parametrize(
        "calls",
        [
            "<python>x = 6</python><python>x * 7</python>",
            "<think><python>x = 6</python><python>x * 7</python></think>",
            "<python>x = 6</python><python>x * 7</python><tool_result>41</tool_result>",
        ],
    )
    def test_a_worked_solution_is_played(self, tasks, graders, calls):
        row = SUM | {"solution": calls + "So \\boxed{42}"}
        problems = tasks([row], environment="python")
        (trace,) = worked_solutions(problems, graders, None).values()
        assert trace.response.endswith("  42\nturn 3, reward 1:\n  So \\boxed{42}")


def test_sql_may_be_looked_at_and_not_changed(tasks, play, tmp_path):
    with closing(sqlite3.connect(tmp_path / "pets.db")) as database:
        database.executescript("CREATE TABLE pets (kind); INSERT INTO pets VALUES ('K9'), ('F');")
    rows = [{"question": "How many dogs?", "answer": "SELECT count(*) FROM pets WHERE kind = 'K9'"}]
    problems = tasks(rows, environment="sql", sql={"database": "pets.db"})
    looks = ["<sql>DELETE FROM pets</sql>", "<sql>SELECT kind FROM pets</sql>"]
    for kind, is_right in (("K9", True), ("dog", False)):
        answer = f"```sql\nSELECT count(kind) FROM pets WHERE kind = '{kind}'\n```"
        (played,) = play(problems, [*looks, answer])
        assert seen(played)[0].startswith("Error")
        assert seen(played)[1] == "kind\nK9\nF"
        assert played.verdict.correct == is_right


class TestUser:
    @pytest.fixture
    def graders(self, tmp_path, server):
        runtime = RuntimeSettings.model_validate({"endpoint": {"url": server.url}})
        with open_graders(Workspace(tmp_path), runtime) as graders:
            yield graders

    def test_only_the_user_knows_the_question(self, tasks, play, server):
        lines = {"Hello. How can I help you?": "A product.", "Of what?": "6 and 7.", "Hm": "[DONE]"}
        server.script = lambda exchange: exchange.complete(lines[exchange.question])
        problems = tasks([SUM], environment="user", episodes={"user": {"model": {"model": "u"}}})
        (won,) = play(problems, ["Of what?", "\\boxed{42}"])
        assert (won.opening[-1].content, seen(won)) == ("A product.", ["6 and 7."])
        assert won.verdict.correct
        assert SUM["question"] not in won.shown
        assert SUM["question"] in server.exchanges[0].body["messages"][0]["content"]
        (left,) = play(problems, ["Hm"])
        assert (len(left.turns), left.verdict.correct, left.verdict.failed) == (1, False, False)


def test_gymnasiums_boards_are_played_by_the_names_of_actions(tasks, play):
    problems = tasks([{"seed": 0}], environment="gymnasium", episodes={"options": LAKE})
    (won,) = play(problems, ["jump", "Right.", "down"])
    assert won.opening[0].content == "Reply with one of: left, down, right, up.\n\n[S]F\nHG"
    assert seen(won)[0].startswith("That is no action.")
    assert seen(won)[1].endswith("S[F]\nHG")
    assert [turn.reward for turn in won.turns] == [-1, 0, 1]
    (lost,) = play(problems, ["down"])
    assert (lost.verdict.score, lost.verdict.failed) == (0, False)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (LAKE | {"actions": ["a", "b"]}, "4 distinct names"),
        ({"id": "Pendulum-v1"}, "Only Discrete and Text"),
        ({"id": "Nowhere-v1"}, "does not start.*Nowhere"),
    ],
)
def test_gymnasium_refuses_what_cannot_be_played(tasks, options, said):
    with pytest.raises(InputError, match=said):
        tasks([{"seed": 0}], environment="gymnasium", episodes={"options": options})


@pytest.mark.slow
@pytest.mark.usefixtures("sandbox")
def test_reasoning_gyms_own_scorer_grades_in_the_sandbox(tasks, graders, tmp_path):
    pytest.importorskip("reasoning_gym")
    source = {"path": "reasoning-gym://countdown", "generator": {"size": 3, "seed": 5}}
    first, second, _ = problems = tasks([], **source)
    assert tasks([], **source) == problems

    def score(answer):
        return graders.grade(first, f"\\boxed{{{answer}}}").score

    assert score(first.answer) == score(f"({first.answer})") == 1
    assert score(second.answer) < 0.1
    assert score(f"open({str(tmp_path / 'written')!r}, 'w')") < 0.1
    assert not (tmp_path / "written").exists()
    with pytest.raises(InputError, match="no_such"):
        tasks([], path="reasoning-gym://no_such")


OWN = {"path": "a.csv", "environment": "env.py:Game"}


@pytest.mark.parametrize(
    ("source", "others", "said"),
    [
        (OWN | {"environment": "pyton"}, {}, "no environment named 'pyton'"),
        ({"path": "a.csv", "episodes": {"turns": 2}}, {}, "no environment to play"),
        (OWN | {"unlabelled": True}, {}, "an episode needs a score"),
        (OWN | {"environment": "user"}, {}, "episodes.user.model"),
        (OWN | {"environment": "gymnasium"}, {}, "episodes.options.id"),
        (OWN | {"environment": "sql", "grader": "math"}, {}, "cannot be scored by"),
        ({"path": "a.csv", "generator": {"size": 1}}, {}, "reasoning-gym://"),
        (OWN, {"prompt": {"tools": {"python": {}}}}, "would not run prompt.tools"),
        (OWN, {"rl": {"hints": [0.5]}}, "rl.hints works on single replies"),
        (OWN, {"rl": {"method": "gspo", "advantage": "gigpo"}}, "gspo cannot take"),
        (OWN, {"rl": {"turn_credit": {"discount": 0.5}}}, "turn_credit has no effect"),
        (OWN | {"episodes": {"context_characters": 9}}, {"rl": {"method": "tba"}}, "one sequence"),
    ],
)
def test_settings_that_cannot_work_are_refused(source, others, said):
    with pytest.raises(InputError, match=said):
        parse_whole({"model": {"name": "a/b"}, "data": {"sources": [source]}} | others, "the test")
