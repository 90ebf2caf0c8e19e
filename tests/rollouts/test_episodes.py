"""The episode loop, with environments of the tests' own."""

import threading

from nightschool.engines.torch.engine import TorchEngine
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.io import load_model
from nightschool.rollouts.episodes import Episode, graded, run_episodes
from nightschool.rollouts.renderers import ServedRenderer, TokenRenderer
from nightschool.types.env import Step
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sampling

SUM = Problem("1 + 2 + 3", "6")


class AsksTwice:
    def reset(self, problem):
        self.steps = [Step([Message("user", "2 + 2 + 2")], 0.25), Step(reward=0.5, done=True)]
        return list(problem.messages)

    def step(self, reply):
        return self.steps.pop(0)


def run(model, chat, count, max_tokens, new_env):
    engine, episodes = TorchEngine(load_model(model), chat, 8), [Episode(SUM)] * count
    sampling = Sampling(max_tokens, 0.0)
    return run_episodes(engine, TokenRenderer(chat), episodes, sampling, new_env=new_env)


def test_observations_take_no_loss_and_rewards_add_up(tiny_teacher, chat, graders):
    (trajectory,) = run(tiny_teacher, chat, 1, 200, AsksTwice)
    masked = zip(trajectory.tokens, trajectory.loss_mask, strict=True)
    observation = chat.tokenizer.decode([token for token, own in masked if not own])
    assert observation == "<|user|>2 + 2 + 2<|end|><|assistant|>"
    assert [turn.reward for turn in trajectory.turns] == [0.25, 0.5]
    assert trajectory.length == sum(trajectory.loss_mask)

    ((result,),) = graded([[trajectory]], graders, lenient=True)
    assert result.score == 0.75 + result.verdict.score


def test_an_episode_that_runs_out_of_tokens_is_cut_off(tiny_teacher, chat):
    (alone,) = run(tiny_teacher, chat, 1, 200, None)
    for spare, turns in ((0, 1), (2, 2)):
        (cut,) = run(tiny_teacher, chat, 1, alone.length + spare, AsksTwice)
        assert (cut.finish, cut.length, len(cut.turns)) == ("length", alone.length + spare, turns)


def test_environments_step_side_by_side(tiny_teacher, chat):
    barrier = threading.Barrier(4, timeout=30)

    class Waits(AsksTwice):
        def step(self, reply):
            return Step(reward=barrier.wait(), done=True)

    assert sorted(each.score for each in run(tiny_teacher, chat, 4, 200, Waits)) == [0, 1, 2, 3]


def test_a_conversation_reaches_a_local_and_a_served_model_whole(chat):
    history = Message("system", "Own."), Message("user", "A?"), Message("assistant", "a")
    messages = Problem("B?", "", history=history).messages
    served = ServedRenderer("Ours.", None).request(messages).prompt
    assert served == (
        ("system", "Ours.\n\nOwn."),
        ("user", "A?"),
        ("assistant", "a"),
        ("user", "B?"),
    )
    local = TokenRenderer(ChatFormat(chat.tokenizer, "Ours.")).request(messages).prompt
    expected = "".join(f"<|{role}|>{text}<|end|>" for role, text in served) + "<|assistant|>"
    assert chat.tokenizer.decode(local) == expected
