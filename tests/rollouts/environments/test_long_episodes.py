"""Shortening an episode's context, and the rows and the tokens that come of an episode."""

import pytest

from nightschool.engines.torch.engine import TorchEngine
from nightschool.models.chat.chat_template import NO_LOSS
from nightschool.models.io import load_model
from nightschool.rollouts.environments.context import SUMMARY_REQUEST
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.rejection_sampling import Trace
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.training.trainer.examples import examples_of
from nightschool.training.trainer.samples import TrainingSample
from nightschool.types.sampling import Sampling

COUNTS = """
class Game:
    def reset(self, problem):
        self.count, self.seed = 0, problem.seed
        return [Message("user", f"{self.seed} + 0 + 0")]

    def step(self, reply):
        self.count += 1
        return Step([Message("user", f"{self.seed} + 0 + {self.count}")], 0.2, self.count == 5)
"""


def prompts(tasks, play, **episodes):
    seen = []

    def policy(said):
        seen.append(said)
        return "so far" if said[-1].endswith(SUMMARY_REQUEST) else "r"

    (played,) = play(tasks([{"seed": 1}], COUNTS, episodes=episodes), policy)
    assert played.verdict.score == 1
    return seen


def test_the_last_turns_are_kept(tasks, play):
    # Each turn has 10 characters, so the fourth passes the limit, and one fits in half of it.
    seen = prompts(tasks, play, context_characters=35)
    assert [len(each) for each in seen] == [1, 3, 5, 7, 3]
    assert seen[-1] == ["1 + 0 + 0", "r", "1 + 0 + 4"]


def test_a_summary_replaces_the_turns_and_is_no_step(tasks, play):
    seen = prompts(tasks, play, context_characters=28, overflow="summary", turns=5)
    assert seen[3][-1] == f"1 + 0 + 3\n\n{SUMMARY_REQUEST}"
    assert seen[4] == ["1 + 0 + 0", "so far", "1 + 0 + 3"]
    assert len(seen) == 6


@pytest.fixture
def sampled(tasks, tiny_teacher, chat, graders):
    def sampled(engine=None, **episodes):
        engine = engine or TorchEngine(load_model(tiny_teacher), chat, 4)
        problems = tasks([{"seed": seed} for seed in range(6)], COUNTS, episodes=episodes)
        how = [*map(Episode, problems)], Sampling(200, 0.0), graders
        return run_episodes(engine, TokenRenderer(chat), *how)

    return sampled


@pytest.mark.parametrize("limit", [None, 40])
def test_sft_and_rl_train_on_the_tokens_that_were_played(sampled, chat, limit):
    played = [each for each in sampled(context_characters=limit) if each.verdict.correct]
    assert played
    for each in played:
        advantages = [float(n) for n in range(len(each.tokens))]
        rows = TrainingSample.rows(each, advantages)
        assert (len(rows) > 1) == bool(limit)
        assert [value for row in rows for value in row.advantages] == advantages
        own = [
            t for row in rows for t, loss in zip(row.completion, row.loss_mask, strict=True) if loss
        ]
        assert own == [token for turn in each.turns for token in turn.sample.tokens]

        examples = examples_of(Trace("", "teacher", each.log.as_json()).row(each.problem), chat)
        assert [e["input_ids"] for e in examples] == [[*r.prompt, *r.completion] for r in rows]
        assert [label for e in examples for label in e["labels"] if label != NO_LOSS] == own


def test_a_turns_prefix_is_reused_and_changes_no_reply(sampled, tiny_teacher, chat, monkeypatch):
    def play():
        model, read = load_model(tiny_teacher), []
        embeddings = model.get_input_embeddings()
        embeddings.register_forward_pre_hook(lambda _, tokens: read.append(tokens[0].numel()))
        return [each.tokens for each in sampled(TorchEngine(model, chat, 4))], sum(read)

    replies, read = play()
    monkeypatch.setattr("nightschool.rollouts.episodes.PrefixScope", lambda: None)
    plain_replies, plain_read = play()
    assert replies == plain_replies
    assert read < 0.8 * plain_read
