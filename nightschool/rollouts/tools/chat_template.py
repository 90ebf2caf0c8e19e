"""A chat format with tools, in the chat template's own call format if it has one, or in tags."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os.path import commonprefix
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from nightschool.config.general import PromptSettings
from nightschool.models.chat_template import ChatFormat, Target, TemplateMessage
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.tools.calls import CallFormat, JsonCalls, calls_in, json_at, rewritten
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.rollouts.tools.transcript import turns_of
from nightschool.types.message import Message, as_messages
from nightschool.types.reasoning import (
    RESULT_CLOSE,
    RESULT_OPEN,
    THINK_CLOSE,
    THINK_OPEN,
    broken_up,
    with_think_tags,
)
from nightschool.types.sampling import Tokens

_PROBE, _ID = "ProbeCallProbe", "probecall"
_ASKED: TemplateMessage = {"role": "user", "content": "?"}
_SAID: TemplateMessage = {"role": "assistant", "content": _PROBE}
_CALL = {"id": _ID, "type": "function", "function": {"name": "f", "arguments": {"x": _PROBE}}}
_CALLED: TemplateMessage = {"role": "assistant", "content": "", "tool_calls": [_CALL]}


def load_chat(root: Path, checkpoint: Checkpoint, prompt: PromptSettings) -> ChatFormat:
    return with_toolbox(root, ChatFormat.load(checkpoint, prompt.system), prompt)


def with_toolbox(root: Path, chat: ChatFormat, prompt: PromptSettings) -> ChatFormat:
    """`chat` with the tools that the settings name, if they name any."""
    return ToolChat(chat, Toolbox.load(root, prompt.tools)) if prompt.tools else chat


class ToolChat(ChatFormat):
    def __init__(self, plain: ChatFormat, toolbox: Toolbox) -> None:
        super().__init__(plain.tokenizer, plain.system, plain.stop_tokens)
        self.toolbox = toolbox
        self.schemas = [tool.schema for tool in toolbox.tools.values()]
        self.result_marks: Sequence[str] = RESULT_OPEN, RESULT_CLOSE
        self._own = self._own_calls() if toolbox.settings.format == "auto" else None
        if not self._own:
            self.schemas = None
            self.system = f"{self.system}\n\n{toolbox.tags.instructions()}".lstrip()
        around = re.findall(r"</?\w+>", self._text(self._results(["?"])))
        self.result_marks = sorted({*self.result_marks, *around} - {THINK_OPEN, THINK_CLOSE})

    @property
    def calls(self) -> CallFormat:
        """How this model writes a tool call."""
        # Not stored: `Tags` holds the user's functions, which are pickled only by their toolbox.
        return self._own or self.toolbox.tags

    def context_needed(self, max_tokens: int) -> int:
        # Every turn is sampled with the whole `max_tokens`, hence twice that. Each tool result adds
        # at most one token per byte.
        limits = self.toolbox.settings
        return 2 * max_tokens + limits.calls * len(
            self._results(["0 " * (limits.output_bytes // 2)])
        )

    def target(self, response: str) -> Target:
        tokens: list[int] = []
        loss_mask: list[bool] = []
        for said, outputs in turns_of(with_think_tags(response)):
            reply = *self._encode(self._in_own_marks(self._spoken(said))), self._end_of_turn
            results = self._results(outputs) if outputs else ()
            tokens += reply + results
            loss_mask += [True] * len(reply) + [False] * len(results)
        return Target(tuple(tokens), tuple(loss_mask))

    def before_any_call(self, response: str) -> str:
        # What leads up to a call is reasoning, and must not be taken for an answer in prose.
        said = turns_of(with_think_tags(response))[0].said
        call = self._first_call(said)
        return self._after_opening(said[:call], call)

    def prompt(self, messages: str | Sequence[Message]) -> Tokens:
        """The prompt's tokens, with earlier tool calls and results in this model's format."""
        messages = as_messages(messages)
        said = [message.content for message in messages if message.role == "assistant"]
        marked = [replace(m, content=_PROBE) if m.role == "assistant" else m for m in messages]
        first, *after = self._render(marked).split(_PROBE, len(said))
        replies = (self._decode(self.target(each).tokens[:-1]) for each in said)
        return self._encode(first + "".join(f"{r}{a}" for r, a in zip(replies, after, strict=True)))

    def observation(self, messages: Sequence[Message]) -> Tokens:
        if messages and all(message.role == "tool" for message in messages):
            return self._results([message.content for message in messages])
        return super().observation(messages)

    def _spoken(self, said: str) -> str:
        """One turn of a transcript, with its tool calls rewritten in this model's format."""
        tags = self.toolbox.tags
        said = self._as_text(self._after_opening(said, self._first_call(said)))
        return said if self.calls is tags else rewritten(said, tags, self.calls.write)

    def _first_call(self, said: str) -> int | None:
        return next((start for _, start, _ in calls_in(said, self.toolbox.tags)), None)

    def _results(self, outputs: list[str]) -> Tokens:
        """The tokens from the end of a reply that called tools to the start of the next."""
        outputs = [broken_up(self._as_text(output), self.result_marks) for output in outputs]
        if not self.schemas:
            results = {"role": "user", "content": self.toolbox.tags.results(outputs)}
            return self._between_replies([results])
        try:
            rendered = self._apply_template([_ASKED, _CALLED, *map(_result, outputs)])
        except TemplateError:  # Some templates take one result at a time.
            rendered = self._apply_template([_ASKED, _CALLED, _result("\n".join(outputs))])
        return self._around_stop(rendered.partition(_PROBE)[2])[1]

    def _decode(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode(list(tokens)))

    def _own_calls(self) -> JsonCalls | None:
        """The template's own format for calls, found by rendering one.

        Returns None unless the template writes calls as JSON and describes the tools itself.
        """
        with suppress(TemplateError, TypeError, KeyError):
            said, called = (self._apply_template([_ASKED, each]) for each in (_SAID, _CALLED))
            start = called.rfind('{"name"')
            value, end = json_at(called, start) if start >= 0 else (None, 0)
            keys = [key for key, each in (value or {}).items() if each == {"x": _PROBE}]
            closing, _ = self._around_stop(called[end:])
            described = all(name in said for name in self.toolbox.tools)
            if keys and described and "1234" in self._decode(self._results(["1234"])):
                shared = commonprefix([said, called[:start]])  # noqa: RUF071
                opening = called[len(shared) : start]
                seen = self._text(self._encode(opening)), self._text(closing)
                return JsonCalls(opening, self._decode(closing), keys[0], seen)
        return None


def _result(output: str) -> dict[str, Any]:
    return {"role": "tool", "name": "f", "tool_call_id": _ID, "content": output}
