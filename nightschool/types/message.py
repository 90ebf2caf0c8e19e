"""The messages that make up a conversation.

A message is plain text in every model's family. An assistant's reasoning stands in `<think>` tags
and each of its function calls in `<tool_call>` tags, and a chat format translates both.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

CALL_OPEN = "<tool_call>"
CALL_CLOSE = "</tool_call>"

IMAGE_MARK = "\N{OBJECT REPLACEMENT CHARACTER}"

Role = Literal["system", "user", "assistant", "tool"]


class Image(NamedTuple):
    name: str
    """Its name in the `ImageStore`."""


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    content: str
    tools: tuple[str, ...] = field(default=(), kw_only=True)
    """On a system message: the functions that it offers, each as JSON text in OpenAI's form."""
    images: tuple[str, ...] = field(default=(), kw_only=True)
    """On a user's message: its images' names. `content` has an `IMAGE_MARK` at the place of each,
    but for those that come before all of its text."""

    @classmethod
    def of(cls, role: Role, parts: Sequence[str | Image]) -> Self:
        """A message of texts and at least one image."""
        images = tuple(part.name for part in parts if isinstance(part, Image))
        texts = (IMAGE_MARK if isinstance(p, Image) else p.replace(IMAGE_MARK, "") for p in parts)
        text = "".join(texts).strip()
        while text.startswith(IMAGE_MARK):
            text = text[1:].lstrip()
        return cls(role, text or IMAGE_MARK, images=images)

    @property
    def parts(self) -> list[str | Image]:
        """Its texts and images in order."""
        texts = self.content.split(IMAGE_MARK, len(self.images))
        texts = [""] * (len(self.images) + 1 - len(texts)) + texts
        parts: list[str | Image] = [texts[0]]
        for name, text in zip(self.images, texts[1:], strict=True):
            parts += [Image(name), text]
        return [part for part in parts if part]

    def as_record(self) -> dict[str, Any]:
        tools = {"tools": [json.loads(tool) for tool in self.tools]} if self.tools else {}
        images = {"images": list(self.images)} if self.images else {}
        return {"role": self.role, "content": self.content, **tools, **images}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        tools = (json.dumps(tool, ensure_ascii=False) for tool in record.get("tools", ()))
        images = tuple(record.get("images", ()))
        return cls(record["role"], record["content"], tools=tuple(tools), images=images)


def images_of(messages: Iterable[Message]) -> list[str]:
    return [name for message in messages for name in message.images]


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
