"""`TrainingSample`, a completion with its loss mask and advantages, and padding into batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Literal, Self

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
    sampler_logprobs: tuple[float, ...] = ()
    """The log-probability with which each token was drawn, if that is known."""
    kind: Literal["rollout", "rewrite", "demonstration", "filler"] = "rollout"
    """A filler stands in a step that has nothing to train on, so that entropy is still measured."""

    def __post_init__(self) -> None:
        if not len(self.completion) == len(self.loss_mask) == len(self.advantages):
            raise ValueError("A completion needs one loss mask entry and one advantage per token.")

    @classmethod
    def of(cls, trajectory: Trajectory, advantage: float | Sequence[float] = 0.0) -> Self:
        """The trajectory with an advantage for each token, or with one for them all."""
        tokens = trajectory.tokens
        each = tuple(advantage) if isinstance(advantage, Sequence) else (advantage,) * len(tokens)
        return cls(trajectory.prompt, tokens, trajectory.loss_mask, each, trajectory.logprobs)

    @classmethod
    def rows(cls, trajectory: Trajectory, advantage: float | Sequence[float] = 0.0) -> list[Self]:
        """As `of`, with a row for each part of an episode whose context was shortened."""
        each = iter(advantage) if isinstance(advantage, Sequence) else repeat(advantage)
        return [cls.of(part, [*islice(each, len(part.tokens))]) for part in trajectory.segments()]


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
    if any(sample.sampler_logprobs for sample in samples):
        known = (each.sampler_logprobs or (math.nan,) * len(each.completion) for each in samples)
        batch["sampler_logprobs"] = pad_sequence(list(map(torch.tensor, known)), True, math.nan)
    if any(sample.kind == "rewrite" for sample in samples):
        batch["rewrite"] = torch.tensor([[sample.kind == "rewrite"] for sample in samples])
    return batch
