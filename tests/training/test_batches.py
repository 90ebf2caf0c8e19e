import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from nightschool.training.batches import PACKABLE, at_labels, packed
from nightschool.training.examples import encode


@pytest.mark.parametrize("architecture", [*sorted(PACKABLE), "gemma2"])
def test_the_loss_is_transformers_own_packed_or_not(architecture, chat):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = AutoConfig.for_model(
        architecture, vocab_size=300, initializer_range=0.3, **sizes, **heads
    )
    model = AutoModelForCausalLM.from_config(config)
    traces = [{"question": "q" * n, "response": "abcdefgh"[: 9 - n]} for n in (1, 7, 3)]
    traces[1]["response"] = "a much longer response"
    batch = DataCollatorForLanguageModeling(chat.pad_token)([encode(t, chat) for t in traces])

    dense = packed(batch, architecture)
    assert len(dense["input_ids"]) == (1 if architecture in PACKABLE else 3)
    labels, logits = at_labels(model, dense)
    torch.testing.assert_close(
        torch.nn.functional.cross_entropy(logits, labels), model(**batch).loss
    )
