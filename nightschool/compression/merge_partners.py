"""Which models can be merged with the policy. Nothing here imports torch."""

from collections.abc import Mapping
from typing import Any

from nightschool.config.stages.compression import EARLIER
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import Checkpoint, named_checkpoint, stage_checkpoint
from nightschool.models.vocabulary import differing_tokens

_SHAPE = (
    "model_type",
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "layer_types",
    "num_experts",
    "moe_intermediate_size",
    "tie_word_embeddings",
)


def partner_checkpoint(workspace: Workspace, name: str) -> Checkpoint:
    return (stage_checkpoint if name in EARLIER else named_checkpoint)(workspace, name)


def check_partner(partner: Checkpoint, base: Checkpoint) -> None:
    fault = _other_shape(partner.text_config(), base.text_config())
    if not fault and (tokens := differing_tokens(partner, base)):
        fault = f"{len(tokens)} of its tokens differ, such as {tokens[0]!r}"
    if fault:
        raise InputError(
            f"{partner.location} cannot be merged with a model trained from {base.location}: "
            f"{fault}. Set merge.partner to an unquantized model of the same lineage."
        )


def _other_shape(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    if "quantization_config" in ours:
        return "it is quantized"
    for key in _SHAPE:
        if key in ours and key in theirs and ours[key] != theirs[key]:
            return f"its {key} is {ours[key]}, and not {theirs[key]}"
    return None
