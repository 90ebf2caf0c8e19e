"""What a tool gave gets no gradient, in any trainer."""

import pytest
import torch

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.training import PreferSettings, SftSettings
from nightschool.data.ingest.preferences import Preference
from nightschool.models.chat.chat_template import ChatFormat, Target
from nightschool.models.io import load_model
from nightschool.rollouts.preference_pairs import Pair, written_pair
from nightschool.rollouts.tools.chat_template import ToolChat
from nightschool.training.dpo import train_on_pairs
from nightschool.training.rl.grpo_loss import GrpoTrainer
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.examples import encode
from nightschool.training.trainer.loop import train
from nightschool.training.trainer.samples import TrainingSample

RUNTIME = RuntimeSettings(device="cpu", engine="torch")
RESPONSE = "<shout>z</shout>\n<tool_result>Z</tool_result>\n\\boxed{1}"


@pytest.fixture
def chat(tiny, toolbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ToolChat(ChatFormat.load(tiny, ""), toolbox(own=["mine.py:shout"]))


@pytest.fixture
def moved(chat, monkeypatch):
    """The tokens that took a loss. Each has the largest gradient among its position's logits."""
    tokens = set()

    def record(gradient):
        rows = gradient.flatten(0, -2)
        tokens.update(rows[rows.any(-1)].abs().argmax(-1).tolist())

    def watched(layer, rows, forward=torch.nn.Linear.forward):
        logits = forward(layer, rows)
        if layer.out_features == len(chat.tokenizer) and logits.requires_grad:
            logits.register_hook(record)
        return logits

    monkeypatch.setattr(torch.nn.Linear, "forward", watched)
    return lambda: set(chat.tokenizer.batch_decode([[token] for token in tokens]))


def assert_only_own(moved):
    assert {"z", "\\boxed{"} <= moved
    assert not {"Z", "_", "<|user|>", "<|assistant|>"} & moved


def test_sft(tiny, chat, moved):
    example = encode({"question": "Q", "response": RESPONSE}, chat)
    fine_tune(load_model(tiny), chat, [example], SftSettings(epochs=1.0), RUNTIME, 0)
    assert_only_own(moved())


class OneRow:
    def __init__(self, row):
        self.rows = lambda step: [[row]]


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("changes", [{"method": "grpo", "kl": 0.1}, {"method": "dapo"}])
def test_rl(changes, masked, tiny, chat, moved):
    tokens, loss_mask = chat.target(RESPONSE)
    loss_mask = loss_mask if masked else (True,) * len(tokens)
    supply = OneRow(TrainingSample(chat.prompt("Q"), tokens, loss_mask, (1.0,) * len(tokens)))
    settings = RlSettings(steps=1, problems_per_step=1, rollouts=2, learning_rate=1e-4, **changes)
    model = load_model(tiny)
    train(model, settings, RUNTIME, 0, lambda m: GrpoTrainer(m, supply, chat, settings, RUNTIME, 0))
    if masked:
        assert_only_own(moved())
    else:
        assert {"Z", "<|user|>"} <= moved()


def test_dpo(tiny, chat):
    """Two responses that differ only in the last thing a tool gave are as likely as each other."""
    tokens, loss_mask = chat.target(RESPONSE)
    given = [place for place, own in enumerate(loss_mask) if not own]
    ends = given[-1] + 1
    chosen = Target(tokens[:ends], loss_mask[:ends])
    rejected = chosen._replace(tokens=(*tokens[: given[0]], *reversed(tokens[given[0] : ends])))
    masked = Pair("Q", chat.prompt("Q"), chosen, rejected, "given", ("", ""))
    other = written_pair(Preference("R", "1", "2"), chat)
    settings = PreferSettings(learning_rate=1e-3, epochs=2.0, batch_size=1)
    _, history = train_on_pairs(tiny, chat, [masked, other], settings, RUNTIME, 0)
    assert sum(step["margin"] == 0 for step in history) in (2, 3)
    assert history[-1]["margin"] or history[-2]["margin"]
