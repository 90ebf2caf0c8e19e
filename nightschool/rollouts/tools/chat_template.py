"""A chat format with tools, in the chat template's own call format if it has one, or in tags."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from os.path import commonprefix
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from nightschool.config.general import PromptSettings
from nightschool.core.console import say
from nightschool.models.chat.chat_template import ChatFormat, Target
from nightschool.models.chat.function_calls import split_calls, uses_tools
from nightschool.models.chat.rendering import Rendering
from nightschool.models.chat.template import ASKED, TemplateMessage
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.tools.calls import CallFormat, JsonCalls, calls_in, json_at, rewritten
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.rollouts.tools.transcript import turns_of
from nightschool.types.message import Message, written_call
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
_SAID: TemplateMessage = {"role": "assistant", "content": _PROBE}
_CALL = {"id": _ID, "type": "function", "function": {"name": "f", "arguments": {"x": _PROBE}}}
_CALLED: TemplateMessage = {"role": "assistant", "content": "", "tool_calls": [_CALL]}


def load_chat(root: Path, checkpoint: Checkpoint, prompt: PromptSettings) -> ChatFormat:
    chat = ChatFormat.load(checkpoint, prompt.system)
    if checkpoint.chat_template and (marks := chat.template.marks_without_tokens()):
        say(
            f"warning: prompt.chat_template writes {', '.join(marks)}, for which the model has no "
            "token, so it learns such marks as plain text. A template of its own family suits it "
            "better."
        )
    return with_toolbox(root, chat, prompt)


def with_toolbox(root: Path, chat: ChatFormat, prompt: PromptSettings) -> ChatFormat:
    """`chat` with the template options and the tools that the settings name, if they name any."""
    # A teacher or a student may be of another family. The base model is refused before the run.
    for name in chat.unread(prompt.template_options):
        say(f"warning: the chat template of {chat.tokenizer.name_or_path} ignores {name}.")
    chat = chat.with_options(prompt.template_options)
    return ToolChat(chat, Toolbox.load(root, prompt.tools)) if prompt.tools else chat


class ToolChat(ChatFormat):
    def __init__(self, plain: ChatFormat, toolbox: Toolbox) -> None:
        super().__init__(plain.tokenizer, plain.system, plain.stop_tokens, plain.vision)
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

    def target(self, response: str, after: Sequence[Message] = ()) -> Target:
        if uses_tools(after) and split_calls(response)[1]:
            return super().target(response, after)
        tokens: list[int] = []
        loss_mask: list[bool] = []
        for said, outputs in turns_of(with_think_tags(response)):
            reply, results = self._spoken(said), self._results(outputs) if outputs else ()
            tokens += reply + results
            loss_mask += [True] * len(reply) + [False] * len(results)
        return Target(tuple(tokens), tuple(loss_mask))

    def before_any_call(self, response: str) -> str:
        # What leads up to a call is reasoning, and must not be taken for an answer in prose.
        said = turns_of(with_think_tags(response))[0].said
        call = self._first_call(said)
        return self._frame.after_opening(said[:call], call)

    def observation(self, messages: Sequence[Message]) -> Tokens:
        if messages and all(message.role == "tool" for message in messages):
            return self._results([message.content for message in messages])
        return super().observation(messages)

    def _render(self, conversation: Sequence[Message]) -> Rendering:
        return super()._render([each for said in conversation for each in self._expanded(said)])

    def _expanded(self, message: Message) -> Iterator[Message]:
        """An earlier reply that used the toolbox as its turns, each followed by its results."""
        if message.role != "assistant":
            yield message
            return
        tags = self.toolbox.tags
        for said, outputs in turns_of(message.content):
            safe = [broken_up(output, self.result_marks) for output in outputs]
            if self._own:
                written = rewritten(
                    said, tags, lambda call: written_call(call.name, call.arguments)
                )
                yield Message("assistant", written)
                yield from (Message("tool", output) for output in safe)
            else:
                yield Message("assistant", said)
                yield from [Message("user", tags.results(safe))] if safe else ()

    def _spoken(self, said: str) -> Tokens:
        """One turn of a transcript, with its tool calls rewritten in this model's format."""
        call = self._first_call(said)
        said = self.template.as_text(self._frame.after_opening(said, call))
        if not self._own or call is None:
            return self._reply(said)
        said = self._in_own_marks(rewritten(said, self.toolbox.tags, self._own.write))
        return *self.template.encode(said), self.template.end_of_turn

    def _first_call(self, said: str) -> int | None:
        return next((start for _, start, _ in calls_in(said, self.toolbox.tags)), None)

    def _results(self, outputs: list[str]) -> Tokens:
        """The tokens from the end of a reply that called tools to the start of the next."""
        outputs = [
            broken_up(self.template.as_text(output), self.result_marks) for output in outputs
        ]
        if not self.schemas:
            results = {"role": "user", "content": self.toolbox.tags.results(outputs)}
            return self._between_replies([results])
        try:
            rendered = self._apply([ASKED, _CALLED, *map(_result, outputs)])
        except TemplateError:  # Some templates take one result at a time.
            rendered = self._apply([ASKED, _CALLED, _result("\n".join(outputs))])
        return self._around_stop(rendered.partition(_PROBE)[2])[1]

    def _apply(self, messages: list[TemplateMessage]) -> str:
        return self.template.apply(messages, self.schemas)

    def _decode(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode(list(tokens)))

    def _own_calls(self) -> JsonCalls | None:
        """The template's own format for calls, found by rendering one.

        Returns None unless the template writes calls as JSON and describes the tools itself.
        """
        with suppress(TemplateError):
            said, called = (self._apply([ASKED, each]) for each in (_SAID, _CALLED))
            start = called.rfind('{"name"')
            value, end = json_at(called, start) if start >= 0 else (None, 0)
            keys = [key for key, each in (value or {}).items() if each == {"x": _PROBE}]
            closing, _ = self._around_stop(called[end:])
            described = all(name in said for name in self.toolbox.tools)
            if keys and described and "1234" in self._decode(self._results(["1234"])):
                shared = commonprefix([said, called[:start]])  # noqa: RUF071
                opening = called[len(shared) : start]
                seen = self._text(self.template.encode(opening)), self._text(closing)
                return JsonCalls(opening, self._decode(closing), keys[0], seen)
        return None


def _result(output: str) -> dict[str, Any]:
    return {"role": "tool", "name": "f", "tool_call_id": _ID, "content": output}
