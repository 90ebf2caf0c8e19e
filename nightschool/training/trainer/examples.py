"""Traces as the token sequences that a model is trained or calibrated on."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

from nightschool.core.errors import InputError
from nightschool.core.spool import Spool
from nightschool.data.tables import stream_rows, trace_messages
from nightschool.models.chat_template import NO_LOSS, ChatFormat
from nightschool.rollouts.length_warnings import warn_of_dropped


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
    traces: Iterable[Mapping[str, Any]],
    chat: ChatFormat,
    max_length: int,
    stage: str,
    scratch: Path | None = None,
) -> Spool[Example]:
    """The traces that fit `max_length`, encoded into a file in `scratch`."""
    return Spool(scratch, _fitting(traces, chat, max_length, stage))


def calibration_tokens(
    traces: Path, chat: ChatFormat, max_length: int, count: int, stage: str
) -> list[list[int]]:
    """The tokens of the first `count` traces that fit `max_length`. The rest are never read.

    The traces are in order of id, so the first of them are a sample by hash.
    """
    examples = _fitting(stream_rows(traces), chat, max_length, stage, count)
    return [example["input_ids"] for example in examples]


def _fitting(
    traces: Iterable[Mapping[str, Any]],
    chat: ChatFormat,
    max_length: int,
    stage: str,
    most: int | None = None,
) -> Iterator[Example]:
    """Encode the traces that fit `max_length`. Truncating would teach the model not to stop."""
    lengths, fitting = [], 0
    for trace in traces:
        example = encode(trace, chat)
        lengths.append(len(example["input_ids"]))
        if lengths[-1] <= max_length:
            yield example
            fitting += 1
            if fitting == most:
                break
    if not lengths:
        raise InputError(
            f"{stage} has no traces, since synthesize is disabled and no problem has a worked "
            f"solution. Enable synthesize, or set {stage}.enabled=false."
        )
    if not fitting:
        raise InputError(
            f"Every trace is longer than {max_length} tokens, the shortest being {min(lengths)}, "
            f"so there is nothing to learn from. Raise {stage}.max_length."
        )
    warn_of_dropped(len(lengths) - fitting, len(lengths), "traces", stage, max_length)
