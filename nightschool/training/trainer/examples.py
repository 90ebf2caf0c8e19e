"""Traces as the token sequences that a model is trained or calibrated on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from nightschool.core.errors import InputError
from nightschool.core.spool import Spool
from nightschool.data.tables import stream_rows, trace_episode, trace_messages
from nightschool.models.chat.chat_template import NO_LOSS, ChatFormat
from nightschool.rollouts.length_warnings import warn_of_dropped
from nightschool.types.episode_log import LoggedTurn, Messages


class Example(TypedDict):
    input_ids: list[int]
    labels: list[int]


class Examples(Spool[Example]):
    traces: int
    """How many traces they are from. A long episode gives several."""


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


def examples_of(trace: Mapping[str, Any], chat: ChatFormat) -> list[Example]:
    """A trace's one example, or one for each part of an episode whose context was shortened."""
    if episode := trace_episode(trace):
        return [_encode_segment(prompt, turns, chat) for prompt, turns in episode.segments()]
    return [encode(trace, chat)]


def _encode_segment(prompt: Messages, turns: Sequence[LoggedTurn], chat: ChatFormat) -> Example:
    """The tokens as they are when the episode is played: each turn is added to those before.

    A chat template may rewrite earlier turns, so the conversation is not rendered as a whole.
    """
    tokens = list(chat.prompt(prompt))
    labels = [NO_LOSS] * len(tokens)
    for number, turn in enumerate(turns, start=1):
        reply = chat.completion(chat.as_reply(turn.reply))
        seen = chat.observation(turn.observation) if number < len(turns) else ()
        tokens += reply + seen
        labels += [*reply, *[NO_LOSS] * len(seen)]
    return {"input_ids": tokens, "labels": labels}


def fitting_examples(
    traces: Iterable[Mapping[str, Any]],
    chat: ChatFormat,
    max_length: int,
    stage: str,
    scratch: Path | None = None,
) -> Examples:
    """The traces that fit `max_length`, encoded into a file in `scratch`."""
    sizes: list[int] = []

    def flattened() -> Iterator[Example]:
        for own in _fitting(traces, chat, max_length, stage):
            sizes.append(len(own))
            yield from own

    examples = Examples(scratch, flattened())
    examples.traces = len(sizes)
    return examples


def calibration_tokens(
    traces: Path, chat: ChatFormat, max_length: int, count: int, stage: str
) -> list[list[int]]:
    """The tokens of the first `count` traces that fit `max_length`. The rest are never read.

    The traces are in order of id, so the first of them are a sample by hash.
    """
    fitting = _fitting(stream_rows(traces), chat, max_length, stage, count)
    return [first["input_ids"] for first, *_ in fitting]


def _fitting(
    traces: Iterable[Mapping[str, Any]],
    chat: ChatFormat,
    max_length: int,
    stage: str,
    most: int | None = None,
) -> Iterator[list[Example]]:
    """Encode the traces that fit `max_length`. Truncating would teach the model not to stop."""
    lengths, fitting = [], 0
    for trace in traces:
        examples = examples_of(trace, chat)
        lengths.append(max(len(each["input_ids"]) for each in examples))
        if lengths[-1] <= max_length:
            yield examples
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
