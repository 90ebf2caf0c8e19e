"""Credit for turns: against values worked out by hand, and through the real trainer."""

import math
import shutil
from pathlib import Path

import pytest

from nightschool.training.rl.groups import Group, Rollout
from nightschool.training.rl.objective.batch import TokenScores
from nightschool.training.rl.problems import RlProblems
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.types.message import Message
from nightschool.types.problem import ENVIRONMENT, ROW, TASK, Problem
from nightschool.types.sampling import Sample
from nightschool.types.trajectory import Trajectory, Turn
from nightschool.types.verdict import Verdict

from .parts import ByHand, Killed, weights

pytestmark = pytest.mark.usefixtures("plugins_of_the_docs")

QUIZ = Path(__file__).parents[3] / "benchmarks/quiz.py"
HALF = math.sqrt(0.5)
"""The z-score of the greater of two values."""


def task(number, sums=(), **settings):
    named = {"name": "quiz.py:Quiz", "settings": {"turns": 3} | settings}
    asked = [{"question": each.question, "answer": each.answer} for each in sums]
    extra = {ENVIRONMENT: named, ROW: {"sums": asked}, TASK: str(number)}
    return Problem("quiz", "7", grader=ENVIRONMENT, extra=extra)


def episodes(*scripts):
    """Each is its turns' rewards, with the observations between them. A reply is one token."""

    def rollout(script):
        seen = [(Message("user", text),) for text in script[1::2]]
        turns = [
            Turn(Sample((0,), "r", "stop"), reward, messages, (9,) * len(messages))
            for reward, messages in zip(script[::2], [*seen, ()], strict=True)
        ]
        verdict = Verdict(sum(script[::2]), "r", "")
        return Rollout.of(Trajectory(task(0), (1,), tuple(turns), "r", verdict), verdict)

    return Group(task(0), [*map(rollout, scripts)])


def by_turn(objective, group):
    return [pytest.approx(row.advantages[::2], abs=1e-3) for row in objective.rows(group)]


def test_discounted_returns_are_compared_turn_by_turn():
    # With a discount of a half, the returns are (1, 0), (1/2, 1) and (0).
    objective = ByHand(advantage="discounted", turn_credit={"discount": 0.5})
    group = episodes([1, "a", 0], [0, "b", 1], [0])
    assert by_turn(objective, group) == [(1, -HALF), (0, HALF), (-1,)]


def test_gigpo_compares_turns_that_saw_the_same():
    # The rewards are 1, 0 and 2, and so are the first returns. Only two then saw "a".
    objective = ByHand(advantage="gigpo", turn_credit={"discount": 1.0, "turn_weight": 2.0})
    group = episodes([0, "a", 1], [0, "a", 0], [0, "b", 2])
    assert by_turn(objective, group) == [(0, 2 * HALF), (-3, -1 - 2 * HALF), (3, 1)]


def test_stratified_compares_episodes_of_as_many_turns():
    group = episodes([0], [1], [0, "a", 2])
    expected = [(-0.8 * HALF - 0.2,), (0.8 * HALF,), (0.2, 0.2)]
    assert by_turn(ByHand(advantage="stratified"), group) == expected


def test_igpo_of_the_docs_pays_for_a_likelier_answer(chat):
    class Learns(ByHand):
        def score(self, rows, reference):
            """The answer's probability is a tenth of the prompt's length."""
            answer = chat.tokenizer.decode(rows[0].completion)
            assert answer == "\\boxed{7}<|end|>"
            values = ([math.log(len(r.prompt) / 10)] * len(r.completion) for r in rows)
            return [TokenScores(each, each) for each in values]

    # A turn adds two tokens, so the returns are (1.2, 1) and (0). Their mean is 11/15.
    objective = Learns(chat=chat, advantage="plugins/igpo.py:advantage")
    assert by_turn(objective, episodes([0, "a", 1], [0])) == [(7 / 15, 4 / 15), (-11 / 15,)]


def test_empg_of_the_docs_weights_confident_turns():
    class Unsure(ByHand):
        def score(self, rows, reference):
            """An episode's first turn has an entropy of 3, and its second of 1."""
            values = ([3.0, 9.0, 1.0][: len(row.completion)] for row in rows)
            return [TokenScores(each, each) for each in values]

    first, second = 1 / math.e, 1.0
    usual = (2 * first + second) / 3
    raw = first / usual + 0.05 * second, second / usual, -first / usual
    a, b, c = (value - sum(raw) / 3 for value in raw)
    objective = Unsure(advantage="plugins/empg.py:advantage")
    assert by_turn(objective, episodes([0, "a", 1], [0])) == [(a, b), (c,)]


@pytest.fixture
def quizzes(problems, tmp_path):
    shutil.copy(QUIZ, tmp_path)

    def quizzes(**settings):
        tasks = [task(n, problems[2 * n : 2 * n + 2], **settings) for n in range(12)]
        return {"train_set": RlProblems(tasks), "max_tokens": 60, "problems_per_step": 4}

    return quizzes


@pytest.mark.parametrize("name", ["igpo", "empg"])
def test_the_plug_ins_train(rl, quizzes, trained_on, name):
    (step,) = rl(**quizzes(), steps=1, advantage=f"plugins/{name}.py:advantage")
    assert step["grad_norm"] > 0
    assert step["mean_turns"] > 1
    assert any(len(set(row.advantages)) > 1 for rows in trained_on[0].rows for row in rows)


def test_a_killed_run_of_long_episodes_resumes(rl, quizzes, trained_on, tmp_path):
    settings = quizzes(context_characters=10) | {"steps": 4, "advantage": "gigpo"}
    assert any(step["grad_norm"] > 0 for step in rl(**settings))
    assert max(len(rows) for step in trained_on for rows in step.rows) > 4
    whole = weights(rl.model)
    with pytest.raises(KeyboardInterrupt):
        rl(**settings, checkpoints=Killed(tmp_path / "saved", seconds=0))
    rl(**settings, checkpoints=Checkpoints(tmp_path / "saved", seconds=0))
    assert weights(rl.model).equal(whole)
