"""`TrainingSample`, a completion with its loss mask and advantages, and padding into batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch.nn.utils.rnn import pad_sequence

from nightschool.types.sampling import Tokens
from nightschool.types.trajectory import Trajectory


@dataclass(frozen=True)
class TrainingSample:
    prompt: Tokens
    completion: Tokens
    loss_mask: tuple[bool, ...]
    """For each token of the completion, whether it takes a loss. Observation tokens do not."""
    advantages: tuple[float, ...]
    """The advantage of each token of the completion."""

    def __post_init__(self) -> None:
        if not len(self.completion) == len(self.loss_mask) == len(self.advantages):
            raise ValueError("A completion needs one loss mask entry and one advantage per token.")

    @classmethod
    def of(cls, trajectory: Trajectory, advantage: float = 0.0) -> Self:
        """The trajectory with the same advantage for every token."""
        tokens = trajectory.tokens
        return cls(trajectory.prompt, tokens, trajectory.loss_mask, (advantage,) * len(tokens))


def collate(samples: Sequence[TrainingSample], pad_token: int) -> dict[str, torch.Tensor]:
    """Tensors of shape (batch, tokens) under TRL's names. Prompts are padded on the left."""

    def padded(field: str, dtype: torch.dtype, value: int = 0, side: str = "right") -> torch.Tensor:
        rows = [torch.tensor(getattr(sample, field), dtype=dtype) for sample in samples]
        return pad_sequence(rows, True, value, side)

    batch = {
        "tool_mask": padded("loss_mask", torch.long),
        "advantages": padded("advantages", torch.float32),
    }
    for field, side in (("prompt", "left"), ("completion", "right")):
        ones = [torch.ones(len(getattr(sample, field)), dtype=torch.long) for sample in samples]
        batch[f"{field}_ids"] = padded(field, torch.long, pad_token, side)
        batch[f"{field}_mask"] = pad_sequence(ones, True, 0, side)
    return batch
