"""The cross-entropy of a saved model on given tokens, in bounded memory."""

from collections.abc import Iterator, Sequence
from math import isfinite
from pathlib import Path

import torch
from transformers import PreTrainedModel

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.console import progress
from nightschool.core.errors import NightschoolError
from nightschool.models.chat.chat_template import Target
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.context import context_length
from nightschool.models.device import choose_device, compute_dtype, without_cudnn_attention
from nightschool.models.gguf_model import load_gguf
from nightschool.models.int8.load import load_for_inference
from nightschool.models.onednn import onednn_inference

MOST_LOGITS = 2**27
"""The most logits of one forward pass, which in fp32 are 512 MiB."""


def cross_entropies(
    checkpoint: Checkpoint,
    examples: Sequence[Target],
    runtime: RuntimeSettings,
    gguf: Path | None = None,
) -> list[tuple[float, bool]]:
    """Each example's loss in nats, and whether it overfills the model's context.

    With `gguf`, the weights are that file's, and `checkpoint` is what it was converted from.
    """
    device = choose_device(runtime)
    dtype = compute_dtype(device)
    model = load_gguf(gguf, checkpoint, dtype) if gguf else load_for_inference(checkpoint, device)
    torch.nn.Module.to(model.eval(), device)
    context = context_length(model.config)
    span = max(1, MOST_LOGITS // model.config.get_text_config().vocab_size)

    results = []
    with (
        onednn_inference(model),
        without_cudnn_attention(),
        progress("scoring", len(examples)) as advance,
    ):
        for example in examples:
            if not isfinite(nats := cross_entropy(model, example, context, span)):
                raise NightschoolError(
                    f"The loss of {gguf or checkpoint.location} is not finite, so its weights are "
                    "damaged. Lower the learning rate, or quantize it to more bits."
                )
            results.append((nats, len(example.tokens) > context))
            advance(1)
    return results


@torch.no_grad()
def cross_entropy(model: PreTrainedModel, example: Target, context: int, span: int) -> float:
    """The summed loss on the masked tokens, with the logits of at most `span` tokens at a time.

    In an example longer than `context`, each token is predicted from at least half that many.
    Every pass starts afresh, since not every architecture can extend its cache by several tokens.
    """
    tokens = torch.tensor(example.tokens, device=model.device)
    loss_mask = torch.tensor(example.loss_mask, device=model.device)
    if len(tokens) > context:
        span = min(span, max(1, context // 2))
    total = 0.0
    for start, stop in _spans(example.loss_mask, span):
        window = tokens[max(0, stop - context) : stop - 1]
        output = model(input_ids=window[None], logits_to_keep=stop - start, use_cache=False)
        losses = torch.nn.functional.cross_entropy(
            output.logits[0, start - stop :].float(), tokens[start:stop], reduction="none"
        )
        total += losses[loss_mask[start:stop]].sum().item()
    return total


def _spans(loss_mask: Sequence[bool], span: int) -> Iterator[tuple[int, int]]:
    """Ranges of at most `span` positions that cover the mask. Nothing predicts the first token."""
    stop = 1
    for start, counts in enumerate(loss_mask):
        if counts and start >= stop:
            stop = min(start + span, len(loss_mask))
            yield start, stop
