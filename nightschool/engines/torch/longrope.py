"""LongRoPE, as in Phi-4-mini, which has other frequencies for long sequences than for short ones.

transformers chooses between them by the furthest position in each forward pass. A row's result
would then depend on the other rows of its batch, and on where its prompt was cut into chunks.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def longrope_frequencies(model: torch.nn.Module, threshold: int, *, long: bool) -> Iterator[None]:
    """Have every forward pass use the long frequencies, or the short ones."""

    def move_furthest(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        positions = kwargs.pop("position_ids") if "position_ids" in kwargs else args[1]
        if long:
            positions = torch.nn.functional.pad(positions, (0, 1), value=threshold)
        else:  # Only a finished row, which `generate` keeps extending, goes beyond it.
            positions = positions.clamp(max=threshold - 1)
        return (args[0], positions), kwargs

    def drop_added(_: Any, args: Any, cos_and_sin: tuple[torch.Tensor, ...]) -> Any:
        return tuple(each[:, :-1] for each in cos_and_sin)

    with ExitStack() as hooks:
        for module in model.modules():
            if getattr(module, "rope_type", None) == "longrope":
                hooks.enter_context(
                    module.register_forward_pre_hook(move_furthest, with_kwargs=True)
                )
                if long:
                    hooks.enter_context(module.register_forward_hook(drop_added))
        yield
