"""The keys of a GGUF file that give a model's sizes, its windows and the scaling of its RoPE."""

from math import log
from typing import Any

from gguf import GGUFWriter, RopeScalingType
from transformers import PreTrainedModel

from nightschool.compression.gguf.architectures import sliding_period
from nightschool.compression.gguf.tensors import head_width
from nightschool.core.console import say


def add_hyperparameters(writer: GGUFWriter, model: PreTrainedModel) -> None:
    config = model.config
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(_exact_context(config))
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_width(config))
    writer.add_value_length(head_width(config))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    _add_rope(writer, model)
    if config.model_type == "gemma3_text":
        _add_gemma(writer, config)


def _exact_context(config: Any) -> int:
    """The model's context, cut to a sliding window that llama.cpp does not apply.

    llama-server gives no request more than the file's context, and within the window every token
    attends to all before it.
    """
    context = int(config.max_position_embeddings)
    window = config.sliding_window if config.model_type in ("mistral", "phi3") else None
    if not window or window >= context:
        return context
    say(
        f"warning: llama.cpp ignores the sliding window of a {config.model_type} model, so the "
        f"GGUF file's context is that window, {window} tokens, and not {context}."
    )
    return int(window)


def _add_rope(writer: GGUFWriter, model: Any) -> None:
    config = model.config
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    share = rope["partial_rotary_factor"] if config.model_type == "phi3" else 1
    writer.add_rope_dimension_count(int(head_width(config) * share))
    writer.add_rope_freq_base(rope["rope_theta"])
    original = rope.get("original_max_position_embeddings")
    match rope["rope_type"]:
        case "linear":
            writer.add_rope_scaling_type(RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(rope["factor"])
        case "yarn":
            factor = rope["factor"] or config.max_position_embeddings / original
            writer.add_rope_scaling_type(RopeScalingType.YARN)
            writer.add_rope_scaling_factor(factor)
            writer.add_rope_scaling_orig_ctx_len(original)
            # llama.cpp multiplies this by YaRN's usual scale of attention.
            usual = 1 + 0.1 * log(max(factor, 1))
            writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling / usual)
        case "longrope":
            writer.add_rope_scaling_orig_ctx_len(original)
            writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)
            say(
                "warning: llama.cpp picks LongRoPE's frequencies by the context that it is started "
                f"with, and not by a text's length. For texts of up to {original} tokens, give "
                f"llama-server --ctx-size {original}."
            )


def _add_gemma(writer: GGUFWriter, config: Any) -> None:
    if (period := sliding_period(config.to_dict())) and period > 1:
        writer.add_sliding_window(config.sliding_window)
        writer.add_sliding_window_pattern(period)
        writer.add_rope_freq_base_swa(config.rope_parameters["sliding_attention"]["rope_theta"])
    if config.final_logit_softcapping:
        writer.add_final_logit_softcapping(config.final_logit_softcapping)
