import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from nightschool.models import chunked_logits
from nightschool.models.chunked_logits import log_probabilities
from nightschool.models.packing import PACKABLE, packed, prefix_tree
from nightschool.training.trainer.examples import encode

CHANGE_THEIR_LOGITS = ("gemma2", "cohere")


@pytest.mark.parametrize("chunk", [7, 1000])
@pytest.mark.parametrize(
    ("architecture", "window"),
    [
        *((name, None) for name in sorted(PACKABLE)),
        ("mistral", 4),
        ("gemma3_text", 4),
        *((name, 4) for name in CHANGE_THEIR_LOGITS),
    ],
)
def test_the_loss_is_transformers_own_packed_chunked_or_not(
    architecture, window, chunk, chat, monkeypatch
):
    monkeypatch.setattr(chunked_logits, "MOST_LOGITS", chunk * 300)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = AutoConfig.for_model(
        architecture, vocab_size=300, initializer_range=0.3, sliding_window=window, **sizes, **heads
    )
    model = AutoModelForCausalLM.from_config(config)
    traces = [{"question": "q" * n, "response": "abcdefgh"[: 9 - n]} for n in (1, 7, 3)]
    traces[1]["response"] = "a much longer response"
    traces += [traces[0], {"question": "q", "response": "abcx"}]
    batch = DataCollatorForLanguageModeling(chat.pad_token)([encode(t, chat) for t in traces])

    expected = model(**batch).loss
    loss = -log_probabilities(model, batch).mean()
    torch.testing.assert_close(loss, expected)
    ours, theirs = (torch.autograd.grad(each, model.parameters()) for each in (loss, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)

    dense = packed(batch, architecture)
    assert len(dense["input_ids"]) == (1 if architecture in PACKABLE else 5)
    torch.testing.assert_close(model(**dense, use_cache=False).loss, expected)


def test_rows_share_nodes_only_until_they_first_differ():
    assert prefix_tree([[7, 8, 9], [7, 5, 9], [7, 8]]) == [[0, 1, 2], [0, 3, 4], [0, 1]]
