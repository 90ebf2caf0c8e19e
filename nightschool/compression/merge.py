"""Merging models that were trained from the same base, with mergekit.

mergekit gets one weight at a time, under the name that transformers gives it. Its own lists of each
architecture's weights miss Qwen3.5 and Phi-4-mini's tied head, and it would write fp32 to disk.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mergekit.merge_methods import merge_tensors
from transformers import PreTrainedModel

from nightschool.config.stages.merge_grid import MergeCandidate
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model, round_without_bias, stored_dtype


@torch.no_grad()
def merge_models(
    policy: Checkpoint,
    partners: Sequence[Checkpoint],
    base: Checkpoint,
    candidate: MergeCandidate,
    seed: int,
) -> PreTrainedModel:
    """Merge in fp32, and round to the policy's dtype.

    The partners share equally the weight that the policy does not take.
    """
    # Two stages may hold the same model, and mergekit takes each only once.
    distinct = {each.content: each for each in (*partners, base, policy)}
    shares = dict.fromkeys((each.content for each in (policy, *partners)), 0.0)
    shares[policy.content] = candidate.weight
    for partner in partners:
        shares[partner.content] += (1 - candidate.weight) / len(partners)

    origin = {"linear": None, "slerp": partners[0].content}.get(candidate.method, base.content)
    contents = list(dict.fromkeys([*shares, *filter(None, [origin])]))
    models = [load_model(distinct[c], dtype=stored_dtype(distinct[c])) for c in contents]
    parameters = _parameters(candidate, shares, origin)
    merged, weights = models[0], [dict(m.named_parameters(remove_duplicate=False)) for m in models]

    torch.manual_seed(seed)
    for name, parameter in sorted(merged.named_parameters()):
        exact = merge_tensors(
            [each[name] for each in weights],
            candidate.method,
            parameters=parameters,
            ids=contents,
            base_index=contents.index(origin) if origin else None,
            dtype=torch.float32,
        )
        parameter.data = round_without_bias(exact, parameter.dtype)
        for each in weights:
            del each[name]
    return merged


def _parameters(
    candidate: MergeCandidate, shares: dict[str, float], origin: str | None
) -> dict[str, Any]:
    """mergekit's parameters. `origin` is the model from which the others' differences are taken."""
    if candidate.method == "slerp":
        return {"t": candidate.weight}
    if candidate.method == "linear":
        return {"weight": shares}
    return {
        "weight": {content: share for content, share in shares.items() if content != origin},
        "density": candidate.density or 1.0,
        # If the base is a partner, normalising would hand its weight back to the task vectors.
        "normalize": candidate.method == "ties" and origin not in shares,
    }
