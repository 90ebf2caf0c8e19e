"""Estimates of the memory and the disk that a recipe needs, from its models' config.json alone."""

from dataclasses import dataclass
from typing import Any

from nightschool.config.settings import Settings
from nightschool.config.stages.training import Training
from nightschool.core.stages import MODELS
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import named_checkpoint


@dataclass(frozen=True)
class Footprint:
    memory: dict[str, int]
    """Each stage's bytes of weights, gradients and optimiser state, without activations."""
    disk: dict[str, int]
    """The bytes of each stage's output."""
    checkpoints: int
    """The most that checkpoints take: two of the largest, while one replaces the other."""


def footprint(workspace: Workspace, settings: Settings, *, bytes_per_weight: int) -> Footprint:
    """Estimate what the recipe needs.

    `bytes_per_weight` is for a model that is run and not trained: 4 on a CPU, and 2 on a GPU.
    """

    def size(name: object) -> int:
        if not isinstance(name, str):
            return 0
        return parameter_count(named_checkpoint(workspace, name).config())

    base = size(settings.model.name)
    student = base
    if settings.distill.enabled and settings.distill.student:
        student = size(settings.distill.student)
    trained: dict[str, tuple[Training, int]] = {
        "sft": (settings.sft, base),
        "prefer": (settings.prefer, base),
        "rl": (settings.rl, base),
        "distill": (settings.distill, student),
    }
    # In fp32: the weight, its gradient and Adam's two moments. An adapter's are negligible.
    # FSDP divides them among the ranks, each of which has first loaded the whole model.
    ranks = settings.runtime.training
    full = max(4, 16 // ranks.processes) if ranks.sharding == "fsdp" else 16
    memory = {stage: count * (4 if how.lora else full) for stage, (how, count) in trained.items()}
    if not settings.rl.lora:  # An adapter's reference is the model without it.
        memory["rl"] += 4 * base * bool(settings.rl.kl)
    memory["distill"] += base * bytes_per_weight
    if bytes_per_weight == 4:  # Ranks on a CPU share one memory.
        memory = {stage: need * ranks.processes for stage, need in memory.items()}
    memory["evaluate"] = base * bytes_per_weight
    if settings.synthesize.enabled:
        memory["synthesize"] = size(settings.synthesize.teacher) * bytes_per_weight
    disk = dict.fromkeys(MODELS[1:], 2 * base) | {"distill": 2 * student, "quantize": student}
    saved = [24 * count for how, count in trained.values() if how.enabled and not how.lora]
    return Footprint(
        {stage: need for stage, need in memory.items() if settings.enabled(stage)},
        {stage: need for stage, need in disk.items() if settings.enabled(stage)},
        max(saved, default=0),
    )


def parameter_count(config: dict[str, Any]) -> int:
    """Count a Llama-shaped model's weights, without norms and biases. Other shapes may give 0."""
    config = config.get("text_config") or config

    def first(*keys: str, default: int = 0) -> int:
        return next((config[key] for key in keys if isinstance(config.get(key), int)), default)

    width, heads = first("hidden_size", "n_embd"), first("num_attention_heads", "n_head") or 1
    head = first("head_dim", default=width // heads)
    attention = 2 * width * head * (heads + first("num_key_value_heads", default=heads))
    inner = first("moe_intermediate_size", "intermediate_size", default=8 * width // 3)
    feed_forward = 3 * width * inner * first("num_experts", "num_local_experts", default=1)
    embeddings = first("vocab_size") * width * (1 if config.get("tie_word_embeddings", True) else 2)
    return embeddings + first("num_hidden_layers", "n_layer") * (attention + feed_forward)
