"""The loss on demonstrations, against transformers' own on the labels that SFT trains on."""

from dataclasses import replace

import pytest
import torch

from nightschool.compression.gguf.convert import write_gguf
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import NightschoolError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import trace_row
from nightschool.models.chat.chat_template import NO_LOSS, Target
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.cross_entropy import cross_entropies, cross_entropy
from nightschool.models.io import load_model
from nightschool.rollouts.held_out_loss import held_out_losses
from nightschool.rollouts.policy import GgufFile
from nightschool.training.trainer.examples import encode
from nightschool.types.message import Message
from nightschool.types.problem import Problem

CPU = RuntimeSettings(device="cpu")
HISTORY = Message("user", "1 + 1 + 1"), Message("assistant", "trois")
CONVERSATION = Problem("2 + 2 + 2", "é6", grader="none", history=HISTORY)
EXAMPLE = Target(tuple(range(40, 80)), tuple(n % 10 > 5 for n in range(40)))


@pytest.fixture(scope="module")
def model(tiny):
    return load_model(tiny)


@pytest.fixture
def loss(tmp_path):
    def loss(model, problem=CONVERSATION):
        prompt = PromptSettings(system="")
        return held_out_losses(Workspace(tmp_path), model, prompt, CPU, [problem])[0]

    return loss


def test_it_is_the_loss_that_sft_would_take_and_is_computed_once(
    loss, tiny, model, chat, monkeypatch
):
    example = encode(trace_row(CONVERSATION, CONVERSATION.answer, "solution"), chat)
    mean = model(**{key: torch.tensor([value]) for key, value in example.items()}).loss.item()
    first = loss(tiny)
    assert first.tokens == sum(label != NO_LOSS for label in example["labels"]) == 6 + 4
    assert (first.nats / first.tokens, first.bytes) == (pytest.approx(mean, rel=1e-4), 5 + 3)

    monkeypatch.setattr("nightschool.models.cross_entropy.load_for_inference", None)
    assert loss(tiny) == first
    reasoned = HISTORY[0], Message("assistant", "<think>Hm.</think>\n\ntrois")
    assert loss(tiny, replace(CONVERSATION, history=reasoned)) == first


def test_few_logits_at_a_time_give_the_same_loss(model):
    whole, widths = cross_entropy(model, EXAMPLE, 2048, 2048), []
    with model.lm_head.register_forward_hook(lambda *call: widths.append(call[2].shape[1])):
        assert cross_entropy(model, EXAMPLE, 2048, 3) == pytest.approx(whole, rel=1e-4)
    assert max(widths) == 3


def test_a_conversation_longer_than_the_context_is_scored_in_windows(model):
    last = Target(EXAMPLE.tokens, (False,) * 36 + (True,) * 4)
    window = Target(last.tokens[-16:], last.loss_mask[-16:])
    expected = cross_entropy(model, window, 2048, 2048)
    assert cross_entropy(model, last, 16, 2048) == pytest.approx(expected, rel=1e-4)


def test_a_gguf_file_is_scored_on_its_own_weights(loss, tiny, model, chat, tmp_path):
    def of(kind):
        write_gguf(model, chat, kind, tmp_path / f"{kind}.gguf")
        return loss(GgufFile(tmp_path / f"{kind}.gguf", tiny, [CONVERSATION], 8)).nats

    exact = loss(tiny).nats
    assert abs(of("F16") - exact) < 1e-3 * exact < abs(of("Q4_0") - exact)


def test_damaged_weights_get_no_score(tiny, tmp_path):
    damaged = load_model(tiny)
    damaged.model.norm.weight.data[0] = torch.nan
    damaged.save_pretrained(tmp_path)
    with pytest.raises(NightschoolError, match="is not finite"):
        cross_entropies(Checkpoint(str(tmp_path), None, ""), [EXAMPLE], CPU)
