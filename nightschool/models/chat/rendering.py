"""A conversation as its chat template's text, and where in that text the assistant speaks."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from nightschool.core.hashing import digest
from nightschool.models.chat.function_calls import split_calls, tools_as_text, tools_of, uses_tools
from nightschool.models.chat.template import (
    HAS_IMAGES,
    Template,
    TemplateMessage,
    calling,
    result_of,
)
from nightschool.types.message import IMAGE_MARK, Message, images_of
from nightschool.types.reasoning import THINK_CLOSE, THINK_OPEN, with_think_tags

_REASONING = re.compile(rf"\s*{THINK_OPEN}(.*?){THINK_CLOSE}\s*", re.DOTALL)
_TAG_OR_CHARACTER = re.compile(r"<[^<>\s]*>|.", re.DOTALL)


@dataclass(frozen=True)
class Rendering:
    template: Template
    messages: list[TemplateMessage]
    tools: list[Any] | None
    native_calls: bool
    """Whether the template writes the calls. Otherwise they are text in the messages."""
    text: str

    def is_complete(self) -> bool:
        """Whether every message is shown, though the template may have trimmed or escaped it."""
        if all(each["content"].strip() in self.text for each in self.messages):
            return True
        marked = self._marked(self.messages)
        spoken = (n for n, each in enumerate(self.messages) if "tool_calls" not in each)
        return all(self._mark(turn) in marked for turn in spoken)

    def replies(self) -> Iterator[tuple[int, int]]:
        """Where each assistant turn starts and ends in the text.

        A turn starts where its own prompt would end, and runs through its stop token. Both are
        sought in the whole text, since a template may rewrite a turn once another follows it.
        """
        turns = [
            turn
            for turn, each in enumerate(self.messages)
            if each["role"] == "assistant" and (each["content"] or "tool_calls" in each)
        ]
        if not turns:
            return
        marked, marks = self._marked(self.messages), re.compile(self._mark(r"\d+"))
        # A mark may keep the template from trimming a message, which moves what follows it.
        slack = abs(len(marks.sub("", marked)) - len(self.text))
        for turn in turns:
            if (prompt := self._prompt_after(turn - 1)) is None:
                continue
            before, _, after = marked.partition(self._mark(turn - 1))
            header = _shared_start(prompt, after)
            body = after[len(header) :].partition(self._mark(turn + 1))[0]
            said, _, closing = body.rpartition(self._mark(turn))
            reply = marks.sub("", said + (self.template.through_stop(closing) or ""))
            earliest = max(0, len(marks.sub("", before)) - slack)
            start = self.text.find(reply, earliest + len(header))
            if start < 0:
                raise self.template.refusal("a conversation", "it rewrites a reply's last word")
            yield start, start + len(reply)

    def written_calls(self, response: str) -> str | None:
        """What the template writes after this prompt for a response with calls, if it can."""
        last = len(self.messages) - 1
        reply = _reply(self.template, response, last + 1, self.native_calls)
        if "tool_calls" not in reply:
            return None
        try:
            after = self._marked([*self.messages, reply]).partition(self._mark(last))[2]
        except TemplateError:  # Some templates take one call at a time.
            return None
        return after.removeprefix(_shared_start(self._prompt_after(last) or "", after))

    def _prompt_after(self, turn: int) -> str | None:
        """What follows a message's text when it is the last. None if no prompt can end with it."""
        try:
            prompt = self._marked(self.messages[: turn + 1]) if turn >= 0 else ""
        except TemplateError:
            return None
        _, found, after = prompt.partition(self._mark(turn))
        return after if found else None

    def _marked(self, messages: Sequence[TemplateMessage]) -> str:
        """Render with a mark after the last word of each message that makes no call."""
        marked = []
        for turn, message in enumerate(messages):
            text = message["content"].rstrip()
            content = text + self._mark(turn) + message["content"][len(text) :]
            marked.append(message if "tool_calls" in message else {**message, "content": content})
        return self.template.apply(marked, self.tools)

    def _mark(self, turn: object) -> str:
        return f"{digest(self.text)[:16]}x{turn}x"  # No text holds its own hash.


def render(
    template: Template, conversation: Sequence[Message], schemas: list[Any] | None = None
) -> Rendering:
    """Render a conversation in the first form of which the template loses and refuses nothing.

    `schemas` are tools to describe beside the conversation's own.
    """
    causes, conversation = [], [*map(_with_every_mark, conversation)]
    native = uses_tools(conversation) and bool(schemas or template.renders_tools)
    for native_calls in (True, False) if native else (False,):
        turns = list(conversation) if native_calls else tools_as_text(conversation)
        tools = [*(schemas or ()), *template.as_text([*map(json.loads, tools_of(turns))])] or None
        for form in _forms(turns):
            messages = _for_template(template, form, native_calls)
            try:
                text = template.apply(messages, tools)
                if (
                    found := Rendering(template, messages, tools, native_calls, text)
                ).is_complete():
                    return found
                causes.append("it leaves a message out")
            except TemplateError as error:
                causes.append(str(error))
    roles = ", ".join(message.role for message in conversation)
    raise template.refusal(f"a conversation with the roles {roles}", causes[-1])


def _with_every_mark(message: Message) -> Message:
    """The message with a mark for its leading images too, so that it can be joined to another."""
    if not message.images:
        return message
    texts = (part if isinstance(part, str) else IMAGE_MARK for part in message.parts)
    return replace(message, content="".join(texts))


def _forms(conversation: Sequence[Message]) -> Iterator[list[Message]]:
    """The conversation, and then forms for templates without a system role or with strict turns."""
    system = [each for each in conversation if each.role == "system" and each.content]
    turns = _merged([each for each in conversation if each.role != "system"], "assistant")
    turns = [each for each in turns if each.role != "assistant" or each.content.strip()]
    opening = [] if turns[0].role == "user" else [Message("user", "")]
    alternating = [*opening, *_merged(turns, "user")]
    as_user = [replace(each, role="user") for each in system]
    yield [*system, *turns]
    yield [*system, *alternating]
    yield _merged([*as_user, *alternating], "user")


def _merged(turns: Sequence[Message], role: str) -> list[Message]:
    """The turns, with each run of messages of this role as one."""
    merged = []
    for _, group in groupby(turns, lambda message: message.role):
        first, *rest = group
        if first.role == role and rest:
            texts = filter(None, (each.content for each in (first, *rest)))
            images = tuple(images_of([first, *rest]))
            first, rest = replace(first, content="\n\n".join(texts), images=images), []
        merged += [first, *rest]
    return merged


def _for_template(
    template: Template, conversation: Sequence[Message], native_calls: bool
) -> list[TemplateMessage]:
    messages: list[TemplateMessage] = []
    unanswered: list[dict[str, Any]] = []
    for turn, message in enumerate(conversation):
        if message.role == "assistant":
            messages.append(_reply(template, message.content, turn, native_calls))
            unanswered = list(messages[-1].get("tool_calls", ()))
        elif message.role == "tool" and unanswered:
            messages.append(result_of(unanswered.pop(0), template.as_text(message.content)))
        else:
            messages.append({"role": message.role, "content": template.as_text(message.content)})
            if message.images:
                messages[-1][HAS_IMAGES] = True
    return messages


def _reply(template: Template, text: str, turn: int, native_calls: bool) -> TemplateMessage:
    """An assistant's message, with its reasoning and its calls where the template reads them."""
    fields: dict[str, str] = {}
    if template.reads_reasoning and (reasoning := _REASONING.match(with_think_tags(text))):
        fields = dict.fromkeys(("reasoning_content", "thinking"), reasoning[1].strip())
        text = reasoning.string[reasoning.end() :]
    text, calls = split_calls(text) if native_calls else (text, [])
    message = calling(text, calls, turn) if calls else {"role": "assistant", "content": text}
    safe: TemplateMessage = template.as_text(message | fields)
    return safe


def _shared_start(first: str, second: str) -> str:
    """The start that two texts share, in whole tags: `<think>` shares nothing with `</think>`."""
    if second.startswith(first):
        return first
    pieces = [_TAG_OR_CHARACTER.findall(text) for text in (first, second)]
    return "".join(commonprefix(pieces))  # noqa: RUF071
