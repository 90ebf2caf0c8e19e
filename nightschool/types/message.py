"""The messages that make up a conversation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str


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
