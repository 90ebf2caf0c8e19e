"""Turning messages into an engine's requests: token ids, or chat messages for a served model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Protocol

from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.chat.function_calls import tools_as_text, with_one_system
from nightschool.rollouts.tools.chat_template import ToolChat
from nightschool.rollouts.tools.env import ToolUse
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.rollouts.tools.transcript import turns_of
from nightschool.types.message import Message
from nightschool.types.reasoning import RESULT_CLOSE, RESULT_OPEN
from nightschool.types.sampling import AnyRequest, ChatRequest, Request, Sample, Tokens


class Renderer(Protocol[AnyRequest]):
    system: str
    """The system message, with the instructions for any tools that are called in tags."""
    schemas: list[Any] | None
    """JSON schemas of the tools, if the model's chat template renders them itself."""
    tools: ToolUse | None

    def request(self, messages: Sequence[Message], prefix: Tokens = ()) -> AnyRequest:
        """The request for a reply to `messages` that continues from the tokens in `prefix`."""

    def extend(
        self, request: AnyRequest, reply: Sample, observation: Sequence[Message]
    ) -> tuple[AnyRequest, Tokens]:
        """The request for the next reply, and the tokens that the observation adds to it."""

    def truncate(self, reply: Sample, length: int) -> Sample:
        """The reply as if it had been sampled with a limit of `length` tokens."""


class TokenRenderer:
    """Renders messages as token ids for a local model. Sampled tokens are never re-tokenized."""

    def __init__(self, chat: ChatFormat) -> None:
        self.chat, self.system, self.schemas = chat, chat.system, chat.schemas
        self.tools: ToolUse | None = None
        if isinstance(chat, ToolChat):
            self.tools = ToolUse(chat.toolbox, chat.calls, chat.result_marks)

    def request(self, messages: Sequence[Message], prefix: Tokens = ()) -> Request:
        return Request(self.chat.prompt(messages) + prefix)

    def extend(
        self, request: Request, reply: Sample, observation: Sequence[Message]
    ) -> tuple[Request, Tokens]:
        tokens = self.chat.observation(observation)
        return replace(request, prompt=request.prompt + reply.tokens + tokens), tokens

    def truncate(self, reply: Sample, length: int) -> Sample:
        tokens = reply.tokens[:length]
        return Sample(
            tokens, self.chat.response(tokens), "length", logprobs=reply.logprobs[:length]
        )


class ServedRenderer:
    """Renders for a served model. It calls tools in tags, which need no support from its server."""

    def __init__(self, system: str, toolbox: Toolbox | None) -> None:
        self.system = system
        self.schemas: list[Any] | None = None
        self.tools: ToolUse | None = None
        if toolbox:
            self.system = f"{system}\n\n{toolbox.tags.instructions()}".lstrip()
            self.tools = ToolUse(toolbox, toolbox.tags, (RESULT_OPEN, RESULT_CLOSE))

    def request(self, messages: Sequence[Message], prefix: Tokens = ()) -> ChatRequest:
        if prefix:
            raise ValueError("A served model cannot continue from token ids.")
        turns = tools_as_text(with_one_system(self.system, messages))
        expanded = [message for turn in turns for message in self._expanded(turn)]
        return ChatRequest(tuple(self._pairs(expanded)))

    def extend(
        self, request: ChatRequest, reply: Sample, observation: Sequence[Message]
    ) -> tuple[ChatRequest, Tokens]:
        added = self._pairs([Message("assistant", reply.text), *observation])
        return replace(request, prompt=(*request.prompt, *added)), ()

    def truncate(self, reply: Sample, length: int) -> Sample:
        return replace(reply, finish="length")

    def _expanded(self, message: Message) -> list[Message]:
        """An earlier reply that used tools becomes its turns, each followed by its results."""
        if not self.tools or message.role != "assistant":
            return [message]
        messages = []
        for said, outputs in turns_of(message.content):
            messages += [Message("assistant", said), *(Message("tool", each) for each in outputs)]
        return messages

    def _pairs(self, messages: Sequence[Message]) -> list[tuple[str, ...]]:
        """Each message as `ChatRequest` has it. Consecutive tool results become one user turn."""
        pairs: list[tuple[str, ...]] = []
        for role, group in groupby(messages, lambda message: message.role):
            if role == "tool" and self.tools:
                pairs.append(("user", self.tools.toolbox.tags.results([m.content for m in group])))
            else:
                pairs += [(role, message.content, *message.images) for message in group]
        return pairs
