"""Merging two models of one lineage, by mergekit."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mergekit.config import MergeConfiguration
from mergekit.merge import MergeOptions, run_merge
from transformers import PreTrainedModel

from nightschool.config.compression import MergeSettings
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.folder import load_model


def merge_models(
    policy: Checkpoint,
    partner: Checkpoint,
    base: Checkpoint,
    weight: float,
    settings: MergeSettings,
    seed: int,
    scratch: Path,
) -> PreTrainedModel:
    """`weight` parts of the policy to 1 - `weight` of its partner, in fp32."""
    with TemporaryDirectory(dir=scratch) as folder:
        # mergekit reads `+` and `@` in a path as an adapter and a revision.
        policy_path, partner_path, base_path = (
            {"model": {"path": str(checkpoint.folder())}} for checkpoint in (policy, partner, base)
        )
        recipe = _recipe(policy_path, partner_path, base_path, weight, settings)
        options = MergeOptions(
            random_seed=seed, copy_tokenizer=False, write_model_card=False, quiet=True
        )
        run_merge(MergeConfiguration.model_validate(recipe), folder, options)
        return load_model(Checkpoint(folder, None, content=""))


def _recipe(
    policy: object, partner: object, base: object, weight: float, settings: MergeSettings
) -> dict[str, Any]:
    recipe: dict[str, Any] = {
        "merge_method": settings.method,
        "dtype": "float32",
        "models": [
            {"model": policy, "parameters": {"weight": weight}},
            {"model": partner, "parameters": {"weight": 1 - weight}},
        ],
    }
    if settings.method == "slerp":
        return recipe | {"base_model": partner, "parameters": {"t": weight}}
    if settings.method == "linear":
        return recipe
    # Normalised, a lone task vector would get its full length back whatever its weight.
    parameters = {"normalize": settings.method == "ties" and partner != base}
    density = {} if settings.method == "task_arithmetic" else {"density": settings.density}
    return recipe | {"base_model": base, "parameters": parameters | density}
