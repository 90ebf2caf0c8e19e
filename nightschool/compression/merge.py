"""Merging models that were trained from the same base, with mergekit."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mergekit.config import MergeConfiguration
from mergekit.merge import MergeOptions, run_merge
from transformers import PreTrainedModel

from nightschool.config.stages.merge_grid import MergeCandidate
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model


def merge_models(
    policy: Checkpoint,
    partners: Sequence[Checkpoint],
    base: Checkpoint,
    candidate: MergeCandidate,
    seed: int,
    scratch: Path,
) -> PreTrainedModel:
    """Merge in fp32. The partners share equally the weight that the policy does not take."""
    # Two stages may hold the same model, and mergekit takes each only once.
    distinct = {each.content: each for each in (*partners, base, policy)}
    shares = dict.fromkeys((each.content for each in (policy, *partners)), 0.0)
    shares[policy.content] = candidate.weight
    for partner in partners:
        shares[partner.content] += (1 - candidate.weight) / len(partners)

    def model(content: str) -> dict[str, Any]:
        # In a bare path, mergekit would read `+` and `@` as an adapter and a revision.
        return {"model": {"path": str(distinct[content].folder())}}

    recipe: dict[str, Any] = {
        "merge_method": candidate.method,
        "dtype": "float32",
        "models": [{"model": model(c), "parameters": {"weight": w}} for c, w in shares.items()],
    }
    if candidate.method == "slerp":
        recipe |= {"base_model": model(partners[0].content), "parameters": {"t": candidate.weight}}
    elif candidate.method != "linear":
        # If the base is a partner, normalising would hand its weight back to the task vectors.
        normalize = candidate.method == "ties" and base.content not in shares
        density = {} if candidate.density is None else {"density": candidate.density}
        recipe["base_model"] = model(base.content)
        recipe["parameters"] = {"normalize": normalize, **density}

    options = MergeOptions(
        random_seed=seed, copy_tokenizer=False, write_model_card=False, quiet=True
    )
    with TemporaryDirectory(dir=scratch) as folder:
        run_merge(MergeConfiguration.model_validate(recipe), folder, options)
        return load_model(Checkpoint(folder, None, content=""))
