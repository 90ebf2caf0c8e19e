"""A chat format that offers tools: in the template's own way if it has one, and else with tags."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os.path import commonprefix
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from nightschool.config.general import PromptSettings
from nightschool.models.chat_template import ChatFormat, Message, Target, Tokens
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.tools.calls import CallFormat, JsonCalls, calls_in, json_at, rewritten
from nightschool.rollouts.tools.loop import ToolLoop
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.rollouts.tools.transcript import turns_of
from nightschool.types.reasoning import (
    RESULT_CLOSE,
    RESULT_OPEN,
    THINK_CLOSE,
    THINK_OPEN,
    broken_up,
)
from nightschool.types.sampling import Engine, Request, Sample

_PROBE, _ID = "ProbeCallProbe", "probecall"
_ASKED: Message = {"role": "user", "content": "?"}
_SAID: Message = {"role": "assistant", "content": _PROBE}
_CALL = {"id": _ID, "type": "function", "function": {"name": "f", "arguments": {"x": _PROBE}}}
_CALLED: Message = {"role": "assistant", "content": "", "tool_calls": [_CALL]}


def load_chat(root: Path, checkpoint: Checkpoint, prompt: PromptSettings) -> ChatFormat:
    chat = ChatFormat.load(checkpoint, prompt.system)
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
        around = re.findall(r"</?\w+>", self._text(self._told(["?"])))
        self.result_marks = sorted({*self.result_marks, *around} - {THINK_OPEN, THINK_CLOSE})

    @property
    def calls(self) -> CallFormat:
        """Tags hold the user's functions, which reach another process only in their toolbox."""
        return self._own or self.toolbox.tags

    def with_tools(self, engine: Engine) -> Engine:
        return ToolLoop(engine, self)

    def room(self, max_tokens: int) -> int:
        """The last turn is drawn with the whole budget too. No token is less than a byte."""
        limits = self.toolbox.settings
        return 2 * max_tokens + limits.calls * len(self._told(["0 " * (limits.output_bytes // 2)]))

    def target(self, response: str) -> Target:
        tokens: list[int] = []
        given: list[int] = []
        for said, outputs in turns_of(response):
            tokens += [*self._encode(self._spoken(said)), self._end_of_turn]
            if outputs:
                told = self._told(outputs)
                given += range(len(tokens), len(tokens) + len(told))
                tokens += told
        return Target(tuple(tokens), tuple(given))

    def before_any_call(self, response: str) -> str:
        """What leads up to a call is reasoning, and must not pass for an answer in prose."""
        said = turns_of(response)[0].said
        call = self._first_call(said)
        return self._after_opening(said[:call], call)

    def prompt(self, question: str, examples: Sequence[tuple[str, str]] = ()) -> Tokens:
        """An example's turns take the place of its one reply."""
        rendered = self._render([*(t for asked, _ in examples for t in (asked, _PROBE)), question])
        first, *after = rendered.split(_PROBE, len(examples))
        replies = (self._decode(self.target(said).tokens[:-1]) for _, said in examples)
        return self._encode(first + "".join(f"{r}{a}" for r, a in zip(replies, after, strict=True)))

    def answered(
        self, request: Request, turn: Sample, outputs: list[str]
    ) -> tuple[Request, Tokens]:
        told = self._told(outputs)
        return replace(request, prompt=request.prompt + turn.tokens + told), told

    def cut(self, turn: Sample, length: int) -> Sample:
        return Sample(turn.tokens[:length], self.response(turn.tokens[:length]), "length")

    def _spoken(self, said: str) -> str:
        """A turn of a transcript, as this model would write it."""
        tags = self.toolbox.tags
        said = self._as_text(self._after_opening(said, self._first_call(said)))
        return said if self.calls is tags else rewritten(said, tags, self.calls.write)

    def _first_call(self, said: str) -> int | None:
        return next((start for _, start, _ in calls_in(said, self.toolbox.tags)), None)

    def _told(self, outputs: list[str]) -> Tokens:
        """All from the end of a turn that made calls to the opening of the next."""
        outputs = [broken_up(self._as_text(output), self.result_marks) for output in outputs]
        if not self.schemas:
            results = {"role": "user", "content": self.toolbox.tags.results(outputs)}
            rendered = self._apply_template([_ASKED, _SAID, results])
        else:
            try:
                rendered = self._apply_template([_ASKED, _CALLED, *map(_result, outputs)])
            except TemplateError:  # Some take one result at a time.
                rendered = self._apply_template([_ASKED, _CALLED, _result("\n".join(outputs))])
        return self._around_stop(rendered.partition(_PROBE)[2])[1]

    def _decode(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode(list(tokens)))

    def _around_stop(self, text: str) -> tuple[Tokens, Tokens]:
        tokens = self._encode(text)
        stop = next((n for n, token in enumerate(tokens) if token in self.stop_tokens), None)
        return ((), tokens) if stop is None else (tokens[:stop], tokens[stop + 1 :])

    def _own_calls(self) -> JsonCalls | None:
        """Found by rendering a call. None unless that is JSON, and the tools are described."""
        with suppress(TemplateError, TypeError, KeyError):
            said, called = (self._apply_template([_ASKED, each]) for each in (_SAID, _CALLED))
            start = called.rfind('{"name"')
            value, end = json_at(called, start) if start >= 0 else (None, 0)
            keys = [key for key, each in (value or {}).items() if each == {"x": _PROBE}]
            closing, _ = self._around_stop(called[end:])
            described = all(name in said for name in self.toolbox.tools)
            if keys and described and "1234" in self._decode(self._told(["1234"])):
                shared = commonprefix([said, called[:start]])  # noqa: RUF071
                opening = called[len(shared) : start]
                seen = self._text(self._encode(opening)), self._text(closing)
                return JsonCalls(opening, self._decode(closing), keys[0], seen)
        return None


def _result(output: str) -> dict[str, Any]:
    return {"role": "tool", "name": "f", "tool_call_id": _ID, "content": output}
