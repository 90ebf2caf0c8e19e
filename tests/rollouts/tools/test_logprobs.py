"""In an episode with tool calls, each log-probability stays with its token."""

import pytest
import torch

from nightschool.engines.torch.engine import TorchEngine
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.io import load_model
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.rollouts.tools.chat_template import ToolChat
from nightschool.rollouts.tools.env import ToolEnv
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sampling


class AlwaysCalls(ToolEnv):
    """The tiny model knows no tools, so each of its replies is taken for a call."""

    def step(self, reply):
        return super().step("<shout>z</shout>")


def test_logprobs_are_those_of_one_pass_over_the_episode(tiny_teacher, toolbox):
    chat = ToolChat(ChatFormat.load(tiny_teacher, ""), toolbox(own=["mine.py:shout"], calls=40))
    chat.system = ""  # After the instructions for the tools, the tiny model would never stop.
    model, renderer = load_model(tiny_teacher), TokenRenderer(chat)
    episodes = [Episode(Problem("1 + 2 + 3", "6"), index) for index in range(6)]
    trajectories = run_episodes(
        TorchEngine(model, chat, 4),
        renderer,
        episodes,
        Sampling(40, 1.3, logprobs=True),
        new_env=lambda: AlwaysCalls(renderer.tools),
    )
    last_replies = [each.turns[-1].sample for each in trajectories if each.calls]
    assert any(reply.tokens[-1] not in chat.stop_tokens for reply in last_replies)  # It was cut.
    for each in trajectories:
        logits = model(torch.tensor([each.prompt + each.tokens])).logits[0, len(each.prompt) - 1 :]
        expected = (logits / 1.3).log_softmax(-1)[range(len(each.tokens)), each.tokens]
        expected *= torch.tensor(each.loss_mask)
        assert each.logprobs == pytest.approx(expected.tolist(), abs=1e-3)
