"""How far the log-probabilities of vLLM are from those of the policy."""

from collections.abc import Sequence
from typing import Any

import torch

from nightschool.engines.vllm.engine import Completion
from nightschool.models.chat.chat_template import NO_LOSS
from nightschool.models.chunked_logits import log_probabilities


@torch.no_grad()
def drift(policy: Any, completions: Sequence[Completion], temperature: float) -> float:
    """The mean absolute difference between vLLM's and the policy's per-token log-probabilities."""
    gaps = []
    for completion in completions:
        prompt = completion.request.prompt
        ids = torch.tensor([prompt + completion.tokens], device=policy.device)
        labels = ids.clone()
        labels[:, : len(prompt)] = NO_LOSS
        batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels}
        own = log_probabilities(policy, batch, temperature)[:, 0].cpu()
        gaps.append((own - torch.tensor(completion.logprobs)).abs())
    return torch.cat(gaps).nanmean().item()
