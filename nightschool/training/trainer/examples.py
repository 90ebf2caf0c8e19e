"""Traces as the token sequences that a model is trained or calibrated on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict

from nightschool.core.errors import InputError
from nightschool.data.tables import stream_rows, trace_messages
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
    return list(_fitting(traces, chat, max_length, stage))


def calibration_tokens(
    traces: Path, chat: ChatFormat, max_length: int, count: int, stage: str
) -> list[list[int]]:
    """The tokens of the first `count` traces that fit `max_length`. The rest are never read.

    The traces are in order of id, so the first of them are a sample by hash.
    """
    examples = _fitting(stream_rows(traces), chat, max_length, stage)
    return [example["input_ids"] for example in islice(examples, count)]


def _fitting(
    traces: Iterable[Mapping[str, Any]], chat: ChatFormat, max_length: int, stage: str
) -> Iterator[Example]:
    """Encode the traces that fit `max_length`. Truncating would teach the model not to stop."""
    lengths = []
    for trace in traces:
        example = encode(trace, chat)
        lengths.append(len(example["input_ids"]))
        if lengths[-1] <= max_length:
            yield example
    if not lengths:
        raise InputError(
            f"{stage} has no traces, since synthesize is disabled and no problem has a worked "
            f"solution. Enable synthesize, or set {stage}.enabled=false."
        )
    if min(lengths) > max_length:
        raise InputError(
            f"Every trace is longer than {max_length} tokens, the shortest being {min(lengths)}, "
            f"so there is nothing to learn from. Raise {stage}.max_length."
        )
