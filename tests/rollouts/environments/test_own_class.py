"""A user's environment: from the rows of its source to the verdicts on its episodes."""

import json
from pathlib import Path

import pytest

from nightschool.core.errors import InputError
from nightschool.data.tables import problem_row
from nightschool.data.training_set import problem_version
from nightschool.rollouts.environments.expert import expert_episodes
from nightschool.types.episode_log import EpisodeLog

SEEDS = [{"seed": seed} for seed in range(40)]
GUESS = {"environment": "env.py:Guess", "episodes": {"turns": 3}}
RECIPE = Path(__file__).parents[3] / "recipes/agent.py"

ECHO = """
class Game:
    def __init__(self, turns=2):
        self.turns = turns

    def reset(self, problem):
        self.row = problem.row
        return [Message("user", "Go.")]

    def step(self, reply):
        self.turns -= 1
        if fault := self.row.get("fault"):
            return eval(fault)
        return Step([Message("user", f"You said {reply}")], reward=0.5, done=not self.turns)
"""


def bisect(said):
    low, high = 1, 7
    for guessed, hint in zip(said[1::2], said[2::2], strict=True):
        low, high = (int(guessed) + 1, high) if hint == "Higher." else (low, int(guessed) - 1)
    return str((low + high) // 2)


def test_the_manuals_environment_is_short_and_can_always_be_won(tasks, play, guess, graders):
    assert len(guess.splitlines()) < 30
    problems = tasks(SEEDS, guess, **GUESS)
    played = play(problems, bisect)
    assert all(each.verdict.correct for each in played)
    assert {len(each.turns) for each in played} == {1, 2, 3}
    assert [each.log for each in expert_episodes(problems, graders)] == [t.log for t in played]


def test_the_turns_of_all_episodes_are_batched(tasks, play):
    play(tasks([{"n": n} for n in range(9)], ECHO), lambda said: str(len(play.engine.batches)))
    assert len(play.engine.batches) == 2


def test_rewards_add_up_and_the_reasoning_is_withheld(tasks, play):
    (played,) = play(tasks([{"n": 1}], ECHO), ["<think>hm</think> a", "b"])
    assert (played.verdict.score, played.verdict.correct) == (1.0, True)
    assert played.shown.splitlines() == [
        *("environment:", "  Go.", "turn 1, reward 0.5:", "  <think>hm</think> a"),
        *("environment:", "  You said a", "turn 2, reward 0.5:", "  b"),
    ]
    assert EpisodeLog.from_json(played.log.as_json()) == played.log


def test_an_episode_keeps_its_rewards_when_it_meets_a_limit(tasks, play):
    endless = {"options": {"turns": 99}, "observation_characters": 16}
    (played,) = play(tasks([{"n": 1}], ECHO, episodes=endless | {"turns": 1}), ["a"])
    assert (played.verdict.score, played.verdict.reason) == (0.5, "it ran out of turns")
    (played,) = play(tasks([{"n": 1}], ECHO, episodes=endless), ["abcdefghij"] * 2, max_tokens=15)
    assert (played.verdict.score, played.verdict.reason) == (0.5, "it was cut off")
    assert played.turns[0].observation[0].content == "You said ab\N{HORIZONTAL ELLIPSIS}ghij"


def test_a_grader_scores_the_last_reply_beside_the_rewards(tasks, play):
    rows = [{"question": "Which?", "answer": answer} for answer in "78"]
    right, wrong = play(tasks(rows, ECHO, grader="math"), ["\\boxed{8}", "\\boxed{7}"])
    assert (right.verdict.correct, right.score) == (True, 2.0)
    assert (wrong.verdict.correct, wrong.score) == (False, 1.0)
    assert right.problem.id != wrong.problem.id


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("1 / 0", "it raised ZeroDivisionError"),
        ("__import__('sys').exit()", "it raised SystemExit"),
        ("[0 for _ in iter(lambda: 0, 1) if False]", "it took more than 1 s"),
        ("__import__('time').sleep(3600)", "it took more than 1 s"),
        ("('seen', 1, True)", "and not a Step"),
        ("Step(reward=float('nan'), done=True)", "it gave the reward nan"),
        ("Step(['text'])", "in place of [Message"),
    ],
)
def test_a_failed_episode_is_counted_apart_and_the_others_end(tasks, play, capsys, fault, said):
    limit = {"seconds": 1 if "took" in said else 60}
    failed, *others = play(tasks([{"fault": fault}, *SEEDS[:3]], ECHO, episodes=limit), ["a", "b"])
    assert failed.verdict.failed
    assert failed.verdict.reason.startswith("the environment failed")
    assert said in failed.verdict.reason
    assert [each.verdict.correct for each in others] == [True] * 3
    assert "failed in 1 of 4 episodes" in " ".join(capsys.readouterr().err.split())


def test_an_environment_that_always_fails_stops_the_stage(tasks, play):
    problems = tasks([row | {"fault": "{}['key']"} for row in SEEDS[:8]], ECHO)
    with pytest.raises(InputError, match=r"8 of 8 episodes.*KeyError.*after the reply 'a'"):
        play(problems, ["a"])
    stop = "(_ for _ in ()).throw(InputError('The licence has run out.'))"
    with pytest.raises(InputError, match="The licence has run out"):
        play(tasks([{"fault": stop}], ECHO), ["a"])


def test_ingest_refuses_an_environment_that_does_not_start(tasks):
    with pytest.raises(InputError, match=r"does not start.*unexpected keyword argument 'trns'"):
        tasks(SEEDS, ECHO, episodes={"options": {"trns": 3}})


WAITS = """
import threading
everyone, lock, counts = threading.Barrier(8, timeout=60), threading.Lock(), [0]

class Game:
    def reset(self, problem):
        self.thread = threading.get_ident()
        with lock:
            counts.append(counts[-1] + 1)
        return [Message("user", "Go.")]

    def step(self, reply):
        everyone.wait()
        return Step(reward=max(counts) if self.thread == threading.get_ident() else 0, done=True)

    def close(self):
        with lock:
            counts.append(counts[-1] - 1)
"""


def test_as_many_episodes_as_are_allowed_wait_side_by_side(tasks, play):
    played = play(tasks(SEEDS[:24], WAITS, episodes={"at_once": 8}), ["a"])
    assert [each.verdict.score for each in played] == [8] * 24


HOLDS_UP = """
import threading
others_are_done = threading.Event()

class Game:
    def reset(self, problem):
        self.is_slow, self.turns = problem.seed == 0, 3
        return [Message("user", "Go.")]

    def step(self, reply):
        if self.is_slow:
            return Step(reward=others_are_done.wait(50), done=True)
        self.turns -= 1
        if not self.turns:
            others_are_done.set()
        return Step([Message("user", "On.")], done=not self.turns)
"""


def test_a_slow_step_does_not_hold_up_the_other_episodes(tasks, play):
    slow, _ = play(tasks(SEEDS[:2], HOLDS_UP), ["a"] * 3)
    assert slow.verdict.correct


def test_tasks_differ_by_any_cell_and_their_seeds_follow_them(tasks):
    rows = [{"question": "Play.", "map": [1, n]} for n in range(3)] + [{"seed": 7}]
    problems = tasks(rows, ECHO)
    assert [each.row for each in problems] == rows
    assert len({each.id for each in problems}) == len({each.seed for each in problems}) == 4
    assert problems[-1].seed == 7
    assert [each.seed for each in tasks(rows[::-1], ECHO)] == [p.seed for p in problems[::-1]]


def test_a_file_that_changed_after_ingest_is_not_played(tasks, play, tmp_path):
    problems = tasks(SEEDS[:1], ECHO)
    (tmp_path / "env.py").write_text((tmp_path / "env.py").read_text().replace("0.5", "0.7"))
    with pytest.raises(InputError, match=r"The environment env\.py:Game"):
        play(problems, ["a", "b"])


def test_a_warm_start_learns_a_task_again_under_new_rules(tasks):
    def version(**episodes):
        return problem_version(problem_row(*tasks(SEEDS[:1], ECHO, episodes=episodes)))

    assert version() == version() != version(options={"turns": 3})


SCRAMBLED = """
class Scrambled(LostKey):
    def reset(self, problem):
        opening = super().reset(problem)
        other = LostKey()
        other.reset(replace(problem, extra={"row": {"seed": problem.seed + 1000}}))
        self.hints = other.hints
        return opening
"""


def test_the_agent_recipe_cannot_be_won_without_reading_the_observations(tasks, play):
    source = "from dataclasses import replace\n" + RECIPE.read_text() + SCRAMBLED
    recipe = {}
    exec(source, recipe)
    means = {
        hint.format(next=holder, other=other): holder
        for hint in recipe["HINTS"]
        for holder in recipe["NAMES"]
        for other in recipe["NAMES"]
    }

    def played(name):
        problems = tasks(SEEDS, source, environment=f"env.py:{name}", episodes={"turns": 4})
        return play(problems, lambda said: means.get(said[-1], "Tom"))

    assert {(each.verdict.correct, len(each.turns)) for each in played("LostKey")} == {(True, 3)}
    assert not any(each.verdict.correct for each in played("Scrambled"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("games.csv", "seed\n1\n2\n"),
        ("games.csv", "\ufeffseed;level\r\n1;a\r\n2;b\r\n"),
        ("games.tsv", "level\tseed\na\t1\nb\t2\n"),
        ("games.json", json.dumps({"games": [{"seed": 1}, {"seed": 2}]})),
        ("games.json", json.dumps([{"seed": 1.0}, {"seed": "2"}])),
    ],
)
def test_tasks_are_read_from_any_format(tasks, tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert [each.seed for each in tasks([], ECHO, path=name)] == [1, 2]
