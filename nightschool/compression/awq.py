"""Which of a model's layers AWQ may scale against which.

AWQ divides one layer's output by what it multiplies the next layers' weights by. If they are not
truly next, the model is ruined and nothing fails.
"""

from llmcompressor.modifiers.transform.awq import AWQMapping
from llmcompressor.modifiers.transform.awq.dynamic_mappings import AWQ_DYNAMIC_MAPPING_REGISTRY
from llmcompressor.modifiers.transform.awq.mappings import AWQ_MAPPING_REGISTRY
from transformers import PreTrainedModel

from nightschool.core.errors import InputError

_LLAMA_LAYER = {
    "input_layernorm",
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.o_proj",
    "post_attention_layernorm",
    "mlp.gate_proj",
    "mlp.up_proj",
    "mlp.down_proj",
}
_OPTIONAL = {"self_attn.q_norm", "self_attn.k_norm"}


def awq_mappings(model: PreTrainedModel) -> list[AWQMapping] | None:
    """Our mappings for the model, or None where llm-compressor's are right. It may have no weights.

    llm-compressor takes any architecture that it does not know for a Llama.
    """
    architecture = type(model).__name__
    if architecture == "Lfm2ForCausalLM":
        return _lfm2(model.config.layer_types)
    known = architecture in AWQ_MAPPING_REGISTRY or architecture in AWQ_DYNAMIC_MAPPING_REGISTRY
    if known or _is_built_like_llama(model):
        return None
    raise InputError(
        f"AWQ does not know how the layers of a {architecture} feed one another. "
        "Set quantize.method=gptq."
    )


def _is_built_like_llama(model: PreTrainedModel) -> bool:
    layers = getattr(model.get_decoder(), "layers", [])
    parts = [{name.rpartition(".")[0] for name, _ in each.named_parameters()} for each in layers]
    return bool(parts) and all(each - _OPTIONAL == _LLAMA_LAYER for each in parts)


def _lfm2(layer_types: list[str]) -> list[AWQMapping]:
    mappings = []
    for number, kind in enumerate(layer_types):
        layer = f"model.layers.{number}"
        mixer = ["conv.in_proj"] if kind == "conv" else [f"self_attn.{x}_proj" for x in "qkv"]
        feeds = {
            "operator_norm": mixer,
            "ffn_norm": ["feed_forward.w1", "feed_forward.w3"],
            "feed_forward.w3": ["feed_forward.w2"],
        }
        for source, targets in feeds.items():
            mappings.append(AWQMapping(f"{layer}.{source}", [f"{layer}.{t}" for t in targets]))
    return mappings
