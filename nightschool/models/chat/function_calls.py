"""A conversation's own tools, calls and results, and their plain-text form for any model."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from nightschool.types.message import CALL_CLOSE, CALL_OPEN, Message, split_system
from nightschool.types.reasoning import RESULT_CLOSE, RESULT_OPEN, broken_up

_CALL = re.compile(rf"{CALL_OPEN}\s*(\{{.*?\}})\s*{CALL_CLOSE}", re.DOTALL)
_HOW_TO_CALL = (
    f'To call one, write {CALL_OPEN}{{"name": ..., "arguments": {{...}}}}{CALL_CLOSE} and stop. '
    f"Its result comes back in {RESULT_OPEN}."
)


def tools_of(conversation: Sequence[Message]) -> list[str]:
    """The functions that a conversation offers, each as JSON text."""
    return [tool for message in conversation for tool in message.tools]


def uses_tools(conversation: Sequence[Message]) -> bool:
    return any(message.tools or message.role == "tool" for message in conversation)


def split_calls(reply: str) -> tuple[str, list[dict[str, Any]]]:
    """A reply's text without its calls, and each call's `name` and `arguments`.

    What stands in the tags and is no such call stays in the text.
    """
    calls = []

    def taken(found: re.Match[str]) -> str:
        with suppress(ValueError, RecursionError):
            match json.loads(found[1]):
                case {"name": str(name), "arguments": dict(arguments)}:
                    calls.append({"name": name, "arguments": arguments})
                    return ""
        return found[0]

    text = _CALL.sub(taken, reply)
    return text.strip() if calls else reply, calls


def with_one_system(system: str, conversation: Sequence[Message]) -> list[Message]:
    """The conversation, opened by one message with `system`, its own system text and its tools."""
    text, turns = split_system(system, conversation)
    tools = tuple(tools_of(conversation))
    return [Message("system", text, tools=tools), *turns] if text or tools else turns


def tools_as_text(conversation: Sequence[Message]) -> list[Message]:
    """The conversation with its tools listed in the system text, and results as user turns."""
    messages = []
    for is_result, group in groupby(conversation, lambda message: message.role == "tool"):
        if is_result:
            outputs = (broken_up(each.content, [RESULT_OPEN, RESULT_CLOSE]) for each in group)
            results = "\n".join(f"{RESULT_OPEN}{output}{RESULT_CLOSE}" for output in outputs)
            messages.append(Message("user", results))
        else:
            messages += map(_described, group)
    return messages


def _described(message: Message) -> Message:
    if not message.tools:
        return message
    listing = "\n".join(["You may call these functions:", *message.tools, _HOW_TO_CALL])
    return Message(message.role, f"{message.content}\n\n{listing}".lstrip())
