"""The messages that make up a conversation.

A message is plain text in every model's family. An assistant's reasoning stands in `<think>` tags
and each of its function calls in `<tool_call>` tags, and a chat format translates both.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

CALL_OPEN = "<tool_call>"
CALL_CLOSE = "</tool_call>"


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tools: tuple[str, ...] = field(default=(), kw_only=True)
    """On a system message: the functions that it offers, each as JSON text in OpenAI's form."""

    def as_record(self) -> dict[str, Any]:
        tools = {"tools": [json.loads(tool) for tool in self.tools]} if self.tools else {}
        return {"role": self.role, "content": self.content, **tools}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        tools = (json.dumps(tool, ensure_ascii=False) for tool in record.get("tools", ()))
        return cls(record["role"], record["content"], tools=tuple(tools))


def written_call(name: str, arguments: object) -> str:
    """A function call as it stands in an assistant's message."""
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"{CALL_OPEN}\n{call}\n{CALL_CLOSE}"


def as_transcript(messages: Sequence[Message]) -> str:
    """A conversation as one text, for a model that only reads it. A lone question is unchanged."""
    if len(messages) == 1:
        return messages[0].content
    return "\n\n".join(f"{m.role}: " + "\n".join([m.content, *m.tools]) for m in messages)


def as_messages(conversation: str | Sequence[Message]) -> Sequence[Message]:
    return [Message("user", conversation)] if isinstance(conversation, str) else conversation


def split_system(system: str, conversation: Sequence[Message]) -> tuple[str, list[Message]]:
    """`system` followed by the conversation's own system text, and the other messages."""
    own = [message.content for message in conversation if message.role == "system"]
    others = [message for message in conversation if message.role != "system"]
    return "\n\n".join(filter(None, [system, *own])), others


def as_turns(exchanges: Iterable[tuple[str, str]]) -> list[Message]:
    """Pairs of a question and its response, as alternating user and assistant messages."""
    return [
        message
        for question, response in exchanges
        for message in (Message("user", question), Message("assistant", response))
    ]
