"""Probes of the environments, through a scripted teacher's episodes, and of credit for turns."""

import json
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from ..inputs import TRAIN
from ..server import completion, serving
from .rl import SETTINGS, START, rl_result

GAME = """
from nightschool import Message, Step

class Game:
    def reset(self, problem):
        self.left = problem.row.get("turns", 3)
        return [Message("user", f"seed {problem.seed}")]

    def step(self, reply):
        self.left -= 1
        seen = [Message("user", f"{self.left} left"), Message("user", reply[-1:] * 20)]
        return Step(seen, reward=0.5 * ("1" in reply), done=not self.left)
"""


def _played(workspace, rows, replies, **source):
    """The traces of a teacher that gives these replies in turn, and all that was sent to it."""

    def script(body):
        turn = sum(each["role"] == "assistant" for each in body["messages"])
        return completion(replies[turn] if body["model"] == "teacher" else f"Detail {turn}.")

    workspace.write_lines("tasks.jsonl", rows)
    data = {"sources": [{"path": "tasks.jsonl"} | source]}
    settings = {"teacher": {"model": "teacher"}, "samples": 1, "min_tokens": 1}
    with serving(script) as (runtime, received):
        sections = {"data": data, "runtime": runtime}
        workspace.run("ingest", **sections)
        workspace.write_train(workspace.read_rows("ingest/problems"))
        workspace.run("synthesize", synthesize=settings, **sections)
    traces = workspace.read_table("synthesize/traces", "id messages")
    return {
        "traces": [[name, json.loads(episode)] for name, episode in traces],
        "sent": sorted([each["content"] for each in body["messages"]] for body in received),
    }


def own(workspace):
    workspace.write("game.py", GAME)
    rows = [{"seed": 4}, {"turns": 1}, {"turns": 9}]
    limits = {"turns": 4, "observation_characters": 20, "context_characters": 30}
    return {
        overflow: _played(
            workspace,
            rows,
            ["<think>1</think>0", "1", "a1", "1"],
            environment="game.py:Game",
            episodes=limits | {"overflow": overflow},
        )
        for overflow in ("last_turns", "summary")
    }


def python(workspace):
    replies = ["<python>x = 6</python>", "<python>print(x)\nx * 7</python>", "\\boxed{42}"]
    return _played(workspace, [{"question": "?", "answer": "42"}], replies, environment="python")


def sql(workspace):
    with closing(sqlite3.connect(workspace.root / "pets.db")) as database:
        database.executescript("CREATE TABLE pets (kind); INSERT INTO pets VALUES ('K9'), (NULL);")
    rows = [{"question": "How many?", "answer": "SELECT count(*) FROM pets"}]
    replies = ["<sql>SELECT * FROM pets</sql>", "```sql\nSELECT sum(1) FROM pets\n```"]
    return _played(workspace, rows, replies, environment="sql", sql={"database": "pets.db"})


def user(workspace):
    rows, episodes = (
        [{"question": "Six sevens", "answer": "42"}],
        {"user": {"model": {"model": "u"}}},
    )
    return _played(
        workspace, rows, ["Which?", "\\boxed{42}"], environment="user", episodes=episodes
    )


def gymnasium(workspace):
    options = {"id": "FrozenLake-v1", "render_mode": "ansi", "desc": ["SF", "HG"]}
    source = {
        "environment": "gymnasium",
        "episodes": {"options": options | {"is_slippery": False, "invalid_reward": 0}},
    }
    return _played(workspace, [{"seed": 1}], ["up", "2.", "1"], **source)


def reasoning_gym(workspace):
    pytest.importorskip("reasoning_gym")
    source = {"path": "reasoning-gym://chain_sum", "generator": {"size": 2, "max_digits": 1}}
    workspace.run("ingest", data={"sources": [source]})
    rows = workspace.read_rows("ingest/problems")
    answer = rows[0]["answer"]
    workspace.write_train([row | {"solution": f"It is \\boxed{{{answer}}}"} for row in rows])
    workspace.run("synthesize", synthesize={"enabled": False}, data={"sources": [source]})
    return {"traces": workspace.read_table("synthesize/traces", "question response")}


def advantage(name, workspace):
    workspace.write_model(START, variant="prefer")
    workspace.write("game.py", GAME.replace("done=not self.left", "done='0' in reply"))
    workspace.write_lines("tasks.jsonl", [{"seed": seed} for seed in range(len(TRAIN))])
    source = {"path": "tasks.jsonl", "environment": "game.py:Game"}
    data = {"sources": [source | {"episodes": {"turns": 3, "observation_characters": 16}}]}
    workspace.run("ingest", data=data)
    workspace.write_train(workspace.read_rows("ingest/problems"))
    settings = SETTINGS | {"advantage": name, "steps": 1, "max_tokens": 16}
    return rl_result(workspace, workspace.run("rl", seed=3, rl=settings, data=data))


PROBES = {
    "environments": own,
    "grader environment": own,
    "grader reasoning_gym": reasoning_gym,
    **{f"environment {probe.__name__}": probe for probe in (python, sql, user, gymnasium)},
    **{
        f"rl.advantage {name}": partial(advantage, name)
        for name in ("discounted", "gigpo", "stratified")
    },
}
