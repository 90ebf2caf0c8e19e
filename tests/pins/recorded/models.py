"""Llamas of a few thousand weights, drawn from a seed so that every machine has the same ones."""

import random
import string

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    CompressedTensorsConfig,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

SEED = 9
"""With it, the base model's greedy responses vary with the question, and some are cut off."""

END = "<|end|>"
CHARACTERS = f"01{string.ascii_lowercase}"
"""The usual vocabulary, beside the control tokens. Its tokenizer drops any other character."""

ALL_BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())

TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def uniform(seed, shape):
    """Values from -1 to 1. Python keeps this generator's stream fixed, unlike torch and numpy."""
    generator = random.Random(seed)
    return np.array([2 * generator.random() - 1 for _ in range(np.prod(shape))]).reshape(shape)


def write_model(
    folder, *, variant=None, layers=1, width=16, end_bias=0.0, characters=CHARACTERS, noise=0.0
):
    """A `variant` names a seeded change of the weights, which stands in for fine-tuning.

    An `end_bias` above 0 makes responses shorter. `noise` is a relative error in each
    weight, which stands in for another processor's rounding.
    """
    tokenizer = _tokenizer(characters)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=width,
        num_hidden_layers=layers,
        num_attention_heads=2,
        num_key_value_heads=2,
        tie_word_embeddings=False,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LlamaForCausalLM(config)
    for name, parameter in model.named_parameters():
        weights = uniform(f"{SEED} {name}", parameter.shape)
        if variant:
            weights += 0.4 * uniform(f"{variant} {name}", parameter.shape)
        weights = _shaped(name, weights, tokenizer, end_bias)
        weights *= 1 + noise * uniform(f"{noise} {name}", parameter.shape)
        parameter.data = torch.from_numpy(weights).float()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def read_weights(folder):
    """A quantized model's weights are unpacked to the values that it computes with."""
    options = {}
    if hasattr(AutoConfig.from_pretrained(folder), "quantization_config"):
        options["quantization_config"] = CompressedTensorsConfig(dequantize=True)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)
    return {name: weights.double().numpy() for name, weights in model.state_dict().items()}


def summary(tensors):
    """The norm of some named tensors, and four random projections of their direction.

    A projection is about 1 in size, whatever the number and the scale of the weights.
    """
    values = np.concatenate([tensors[name].ravel() for name in sorted(tensors)])
    norm = float(np.linalg.norm(values))
    projections = 3**0.5 * uniform("projections", (4, len(values))) @ values / (norm or 1)
    return {"norm": norm, "projections": projections.tolist()}


def _shaped(name, weights, tokenizer, end_bias):
    """Scale random weights, and set three features so that responses look like `a1` or `00`.

    Feature 0 is alike for all tokens, and makes `0`, `1`, `a` and the end likely. Feature 1 marks
    a digit, after which the end is likelier. Feature 2 marks an `a`, after which another is less
    likely. Short responses of few likely tokens are often right, and give a rounding error few
    chances to change a sample.
    """
    *digits, letter, end = tokenizer.convert_tokens_to_ids(["0", "1", "a", END])
    if "embed_tokens" in name:
        weights[:, :3] = 4, 0, 0
        weights[digits, 1] = weights[letter, 2] = 3
        return weights
    weights /= weights.shape[-1] ** 0.5
    if "norm" in name:
        return 1 + weights / 4
    if "o_proj" in name or "down_proj" in name:
        weights[:3] *= 0.1
    if "lm_head" in name:
        weights *= 2
        weights[:, :3] = 0
        weights[digits, 0] = 3
        weights[letter, :3] = 3, 0, -0.4
        weights[end, :3] = 2 + end_bias, 1.6, 0
    # Strong attention gives the question a say in the response.
    return 2.5 * weights if "self_attn" in name else weights


def _tokenizer(characters):
    tokenizer = Tokenizer(models.BPE({each: n for n, each in enumerate(characters)}, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END, "<|system|>", "<|user|>", "<|assistant|>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=END, pad_token=END, chat_template=TEMPLATE
    )
