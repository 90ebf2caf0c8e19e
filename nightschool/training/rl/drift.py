"""How far the log-probabilities of vLLM are from those of the policy."""

from collections.abc import Sequence
from typing import Any

import torch

from nightschool.engines.vllm.engine import Completion


@torch.no_grad()
def drift(policy: Any, completions: Sequence[Completion], temperature: float) -> float:
    """The mean absolute difference between vLLM's and the policy's per-token log-probabilities."""
    gaps = []
    for completion in completions:
        tokens = torch.tensor(completion.request.prompt + completion.tokens, device=policy.device)
        count = len(completion.tokens)
        logits = policy(input_ids=tokens[None, :-1], use_cache=False).logits[0, -count:]
        logprobs = (logits.float() / temperature).log_softmax(-1)
        own = logprobs.gather(-1, tokens[-count:, None]).squeeze(-1).cpu()
        gaps.append((own - torch.tensor(completion.logprobs)).abs())
    return torch.cat(gaps).nanmean().item()
