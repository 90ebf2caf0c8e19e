"""Tiny random models that keep what is awkward in each family's published checkpoints.

Each config.json is written as its publisher wrote it, and not as transformers would today.
"""

import json
from dataclasses import dataclass, field
from importlib.resources import files

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from nightschool.examples.tiny_model import TEMPLATE

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
VOCABULARY = 288
"""More than any tokenizer here has, as published embeddings are padded."""

SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "pad_token_id": None,
    "bos_token_id": None,
}
BF16 = {"torch_dtype": "bfloat16"}
TIED = {"tie_word_embeddings": True}
CHATML = ("<|im_end|>", "<|im_start|>", "<|endoftext|>")
GEMMA = ("<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>")
GEMMA_TEXT = {
    **SHAPE,
    "model_type": "gemma3_text",
    "head_dim": 16,
    "query_pre_attn_scalar": 16,
    "sliding_window": 8,
    "sliding_window_pattern": 3,
}


@dataclass(frozen=True)
class Family:
    architecture: str
    config: dict
    template: str | None
    """The name of its chat template among TRL's."""
    control_tokens: tuple[str, ...]
    """The first is the tokenizer's EOS."""
    bos: str | None = None
    stored_names: dict[str, str] = field(default_factory=dict)
    """Parts of weights' names as transformers saves them, and as they were published."""
    unused_weights: tuple[str, ...] = ()


FAMILIES = {
    "Llama 3": Family(
        "LlamaForCausalLM",
        {
            **SHAPE | BF16 | TIED,
            "model_type": "llama",
            "rope_theta": 500000.0,
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 32.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
        "llama3_2",
        ("<|eot_id|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>"),
        bos="<|begin_of_text|>",
    ),
    "Qwen2.5": Family(
        "Qwen2ForCausalLM",
        {
            **SHAPE | BF16 | TIED,
            "model_type": "qwen2",
            "sliding_window": 1024,
            "use_sliding_window": False,
            "max_window_layers": 2,
        },
        "qwen2_5",
        CHATML,
    ),
    "Qwen3": Family(
        "Qwen3ForCausalLM",
        {**SHAPE | BF16 | TIED, "model_type": "qwen3", "head_dim": 16},
        "qwen3",
        CHATML,
    ),
    "Qwen3.5": Family(
        "Qwen3_5ForConditionalGeneration",
        {
            **TIED,
            "model_type": "qwen3_5",
            "text_config": {
                **SHAPE | TIED,
                "model_type": "qwen3_5_text",
                "dtype": "bfloat16",
                "head_dim": 32,
                "full_attention_interval": 3,
                "layer_types": ["linear_attention", "linear_attention", "full_attention"],
                "linear_key_head_dim": 16,
                "linear_value_head_dim": 16,
                "linear_num_key_heads": 2,
                "linear_num_value_heads": 2,
                "mtp_num_hidden_layers": 1,
                "rope_parameters": {
                    "rope_type": "default",
                    "rope_theta": 10000000,
                    "partial_rotary_factor": 0.25,
                    "mrope_interleaved": True,
                    "mrope_section": [2, 1, 1],
                },
            },
            "vision_config": {
                "depth": 3,
                "hidden_size": 24,
                "intermediate_size": 24,
                "num_heads": 2,
                "out_hidden_size": 32,
                "patch_size": 4,
                "num_position_embeddings": 16,
            },
        },
        "qwen3_5_nothink",
        CHATML,
        unused_weights=("mtp.fc.weight",),
    ),
    "Qwen3 MoE": Family(
        "Qwen3MoeForCausalLM",
        {
            **SHAPE | BF16,
            "model_type": "qwen3_moe",
            "head_dim": 16,
            "num_experts": 3,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 16,
            "norm_topk_prob": True,
            "mlp_only_layers": [],
            "tie_word_embeddings": False,
        },
        "qwen3",
        CHATML,
    ),
    "Gemma 3 1B": Family(
        "Gemma3ForCausalLM",
        {**GEMMA_TEXT | BF16, "num_key_value_heads": 1, "rope_local_base_freq": 10000},
        "gemma3",
        GEMMA,
        bos="<bos>",
    ),
    "Gemma 3 4B and up": Family(
        "Gemma3ForConditionalGeneration",
        {
            **BF16,
            "model_type": "gemma3",
            "mm_tokens_per_image": 4,
            "text_config": GEMMA_TEXT | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
            "vision_config": {
                "model_type": "siglip_vision_model",
                "hidden_size": 24,
                "intermediate_size": 40,
                "num_hidden_layers": 3,
                "num_attention_heads": 2,
                "image_size": 16,
                "patch_size": 4,
                "vision_use_head": False,
            },
        },
        "gemma3",
        GEMMA,
        bos="<bos>",
        stored_names={"vision_tower.": "vision_tower.vision_model."},
    ),
    "Phi-4-mini": Family(
        "Phi3ForCausalLM",
        {
            **SHAPE | BF16 | TIED,
            "model_type": "phi3",
            "auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"},
            "partial_rotary_factor": 0.75,
            "original_max_position_embeddings": 128,
            "sliding_window": 2048,
            "rope_scaling": {
                "type": "longrope",
                "short_factor": [1.0, 1.0, 1.0],
                "long_factor": [1.0, 4.0, 8.0],
            },
        },
        "phi4_mini",
        ("<|endoftext|>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"),
    ),
    "SmolLM3": Family(
        "SmolLM3ForCausalLM",
        {
            **SHAPE | BF16 | TIED,
            "model_type": "smollm3",
            "num_hidden_layers": 4,
            "no_rope_layer_interval": 4,
            "no_rope_layers": [1, 1, 1, 0],
        },
        None,
        ("<|end|>", "<|system|>", "<|user|>", "<|assistant|>"),
    ),
    "LFM2": Family(
        "Lfm2ForCausalLM",
        {
            **{key: value for key, value in SHAPE.items() if key != "intermediate_size"} | BF16,
            "model_type": "lfm2",
            "block_ff_dim": 88,
            "block_auto_adjust_ff_dim": True,
            "block_multiple_of": 32,
            "conv_dim": 32,
            "full_attn_idxs": [2],
        },
        "lfm2",
        ("<|im_end|>", "<|im_start|>", "<|startoftext|>"),
        bos="<|startoftext|>",
    ),
}


def write_model(family, folder):
    tokenizer = _tokenizer(family)
    tokenizer.save_pretrained(folder)
    stops = {"eos_token_id": tokenizer.eos_token_id}
    published = json.dumps(family.config | stops | {"architectures": [family.architecture]})
    (folder / "config.json").write_text(published)

    torch.manual_seed(0)
    model = getattr(transformers, family.architecture)(
        transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    )
    for name, parameter in model.named_parameters():
        # At transformers' initial scale, a model this narrow would hardly use its layers.
        if "embed_tokens" in name or "lm_head" in name:
            parameter.data.normal_(0, 0.1)
        elif parameter.ndim > 1:
            parameter.data.normal_(0, 0.5 * parameter.shape[-1] ** -0.5)
        else:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.bfloat16().save_pretrained(folder)
    (folder / "config.json").write_text(published)

    weights = load_file(folder / "model.safetensors")
    weights = {name: tensor.clone() for name, tensor in weights.items()}
    for saved, stored in family.stored_names.items():
        weights = {name.replace(saved, stored): tensor for name, tensor in weights.items()}
    weights |= {name: torch.ones(4, 4).bfloat16() for name in family.unused_weights}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def _tokenizer(family):
    """A token for each byte, split as Qwen's tokenizer splits text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: n for n, byte in enumerate(alphabet)}, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(family.control_tokens))
    template = files("trl") / f"chat_templates/{family.template}.jinja"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=family.control_tokens[0],
        bos_token=family.bos,
        chat_template=template.read_text() if family.template else TEMPLATE,
    )
