"""Traces as the token sequences that a model is trained or calibrated on."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from nightschool.core.errors import InputError
from nightschool.data.tables import trace_messages
from nightschool.models.chat_template import ChatFormat

NO_LOSS = -100


class Example(TypedDict):
    input_ids: list[int]
    labels: list[int]


def encode(trace: Mapping[str, Any], chat: ChatFormat) -> Example:
    """Tokenize a trace's conversation and response, with a label for what the assistant writes.

    Labels are masked by position, so an EOS that also pads keeps its loss.
    """
    messages, response = trace_messages(trace), trace["response"]
    if response == trace.get("answer"):  # A demonstration, or an answer that is its own target.
        response = chat.as_reply(response)
    prompt, target = chat.masked_prompt(messages), chat.target(response, messages)
    tokens = [*prompt.tokens, *target.tokens]
    counted = zip(tokens, prompt.loss_mask + target.loss_mask, strict=True)
    return {"input_ids": tokens, "labels": [token if own else NO_LOSS for token, own in counted]}


def fitting_examples(
    traces: Sequence[Mapping[str, Any]], chat: ChatFormat, max_length: int, stage: str
) -> list[Example]:
    """Encode the traces that fit `max_length`. Truncating would teach the model not to stop."""
    if not traces:
        raise InputError(
            f"{stage} has no traces, since synthesize is disabled and no problem has a worked "
            f"solution. Enable synthesize, or set {stage}.enabled=false."
        )
    examples = [encode(trace, chat) for trace in traces]
    fitting = [example for example in examples if len(example["input_ids"]) <= max_length]
    if not fitting:
        shortest = min(len(example["input_ids"]) for example in examples)
        raise InputError(
            f"Every trace is longer than {max_length} tokens, the shortest being {shortest}, so "
            f"there is nothing to learn from. Raise {stage}.max_length."
        )
    return fitting
