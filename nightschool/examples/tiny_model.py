"""Training the smoke recipe's two tiny Llama models: a half-trained base and a better teacher."""

import random
from collections import deque
from pathlib import Path
from statistics import fmean

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch.nn.functional import cross_entropy
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from nightschool.examples.sums import digit_sums
from nightschool.models.chat.chat_template import NO_LOSS, ChatFormat
from nightschool.models.io import save_model
from nightschool.training.trainer.examples import encode

SKILL = {"base": 0.12, "teacher": 0.7}
"""The probability of writing a whole correct solution at which each model is saved.

A fixed step count would not do, since the steps needed differ between processors.
"""

MOST_STEPS = 3000

TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def byte_tokenizer() -> PreTrainedTokenizerFast:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: n for n, byte in enumerate(alphabet)}, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"])
    tokenizer.add_tokens(["\\boxed{", " + "])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", pad_token="<|end|>", chat_template=TEMPLATE
    )


def write_tiny_models(folder: Path) -> None:
    torch.manual_seed(0)
    rng = random.Random(0)
    chat = ChatFormat(byte_tokenizer(), system="")
    config = LlamaConfig(
        vocab_size=len(chat.tokenizer),
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=chat.pad_token,
    )
    model = LlamaForCausalLM(config)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3, betas=(0.9, 0.98), fused=True)
    examples = [
        encode({"question": problem.question, "response": problem.solution}, chat)
        for problem in digit_sums(pretraining=True)
    ]

    unsaved = dict(SKILL)
    recent: deque[float] = deque([0.0], maxlen=5)
    for _ in range(MOST_STEPS):
        batch = rng.sample(examples, 32)
        tokens = torch.tensor([example["input_ids"] for example in batch])
        labels = torch.tensor([example["labels"] for example in batch])
        logits = model(tokens[:, :-1], use_cache=False).logits.transpose(1, 2)
        losses = cross_entropy(logits, labels[:, 1:], ignore_index=NO_LOSS, reduction="none").sum(1)
        optimiser.zero_grad()
        losses.mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()

        recent.append((-losses).exp().mean().item())
        for name in [name for name, skill in unsaved.items() if fmean(recent) >= skill]:
            save_model(model, chat, folder / name, torch.float32)
            del unsaved[name]
        if not unsaved:
            return
    raise RuntimeError(f"The tiny model did not learn its task in {MOST_STEPS} steps.")
