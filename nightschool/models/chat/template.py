"""A model's Jinja chat template, and what it does with each kind of message.

Templates declare nothing about themselves, so each fact here is found by rendering a probe.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property
from os.path import commonprefix
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from nightschool.core.errors import InputError
from nightschool.models.chat.template_options import has_options
from nightschool.types.message import IMAGE_MARK
from nightschool.types.reasoning import THINK_CLOSE, THINK_OPEN, broken_up
from nightschool.types.sampling import Tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

TemplateMessage = dict[str, Any]
"""A message as a chat template takes it."""

HAS_IMAGES = "has_images"
"""The key of a message whose content has an `IMAGE_MARK` for each of its images."""

PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ m.content }}\n\n"
    "{% elif m.role == 'user' %}Question: {{ m.content }}\nAnswer:\n"
    "{% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
"""The template of a base model that comes without one."""

TEMPLATE_DATE = date(2025, 1, 1)
"""The date that templates are given. The real one would change every prompt each day."""

TEMPLATE_FAULTS = (TemplateError, TypeError, ValueError, LookupError, AttributeError)
"""What rendering may raise. Jinja passes on Python's errors, as from adding a list to a string."""

QUESTION, REPLY = "a probing question", "a probing reply"
ASKED: TemplateMessage = {"role": "user", "content": QUESTION}
ANSWERED: TemplateMessage = {"role": "assistant", "content": REPLY}


class Template:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase", stop_tokens: Iterable[int]) -> None:
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
        self.tokenizer = tokenizer
        self.control = {
            token.content: number
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special and token.content not in (THINK_OPEN, THINK_CLOSE)
        }
        self._roles_with_parts: set[str] = set()
        """The roles whose content the template reads only as a list of typed parts."""
        self._probe([ASKED], "user", "a question")
        answered = self._probe([ASKED, ANSWERED], "assistant", "a reply")
        with suppress(InputError):  # Without a system role, that text joins the first question.
            self._probe([{"role": "system", "content": "a probing rule"}, ASKED], "system", "")
        declared = set(stop_tokens)
        self.end_of_turn = self._end_of_turn(answered, declared)
        self.stop_tokens: Tokens = tuple(sorted({self.end_of_turn, *declared}))

    def apply(self, messages: Sequence[TemplateMessage], tools: list[Any] | None = None) -> str:
        """Render messages, with a generation prompt unless they end in a reply."""
        shaped = [
            _in_parts(each)
            if each["role"] in self._roles_with_parts or HAS_IMAGES in each
            else each
            for each in messages
        ]
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    shaped,
                    tools=tools,
                    tokenize=False,
                    add_generation_prompt=messages[-1]["role"] != "assistant",
                    strftime_now=TEMPLATE_DATE.strftime,
                    **self._edited(has_tools=tools is not None),
                )
            )
        except TEMPLATE_FAULTS as error:
            raise TemplateError(str(error)) from error

    def encode(self, text: str) -> Tokens:
        # The template has already put in any BOS token.
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def as_text(self, value: Any) -> Any:
        """Break up each control token that a string in `value` spells, so that it ends no turn."""
        if isinstance(value, dict):
            return {self.as_text(key): self.as_text(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.as_text(each) for each in value]
        return broken_up(value, self.control) if isinstance(value, str) else value

    def through_stop(self, text: str) -> str | None:
        """`text` up to the end of its first stop token, or None if it has none."""
        stop = self._stop.search(text)
        return text[: stop.end()] if stop else None

    @cached_property
    def reads_reasoning(self) -> bool:
        """Whether the template takes a reply's reasoning from a field of its own."""
        field = r"""[.'"](reasoning_content|thinking)\b"""
        return bool(re.search(field, str(self.tokenizer.chat_template)))

    @cached_property
    def renders_tools(self) -> bool:
        """Whether the template shows tools, calls and results, and a model stops after a call."""
        about, result = "a probing tool", "a probing result"
        text = {"type": "string", "description": "x"}
        parameters = {"type": "object", "properties": {"x": text}, "required": ["x"]}
        tool = {"name": "f", "description": about, "parameters": parameters}
        called = calling("", [{"name": "f", "arguments": {"x": REPLY}}], 0)
        messages = [ASKED, called, result_of(called["tool_calls"][0], result)]
        with suppress(TemplateError):
            shown = self.apply(messages, [{"type": "function", "function": tool}])
            after_call, has_result, _ = shown.partition(REPLY)[2].partition(result)
            return bool(about in shown and has_result and self.through_stop(after_call))
        return False

    def marks_without_tokens(self) -> list[str]:
        """The marks such as `<|im_end|>` that the template writes and the tokenizer spells out."""
        marks = re.findall(r"<\|\w+\|>|<\w+_of_\w+>", self.apply([ASKED, ANSWERED]))
        tokens = {token.content for token in self.tokenizer.added_tokens_decoder.values()}
        return sorted(set(marks) - tokens)

    def refusal(self, what: str, cause: object) -> InputError:
        return InputError(
            f"The chat template of {self.tokenizer.name_or_path or 'the model'} cannot render "
            f"{what}: {str(cause).rstrip('.')}. Choose another model, or give prompt.chat_template "
            "a corrected copy of its chat_template.jinja."
        )

    def _edited(self, *, has_tools: bool) -> dict[str, Any]:
        """The template as an argument, if it has options: a cached tokenizer reads its own file."""
        text: Any = self.tokenizer.chat_template
        if isinstance(text, dict):
            text = (text.get("tool_use") if has_tools else None) or text.get("default", "")
        return {"chat_template": text} if has_options(text) else {}

    @cached_property
    def _stop(self) -> re.Pattern[str]:
        stops = (str(self.tokenizer.decode([token])) for token in self.stop_tokens)
        return re.compile("|".join(map(re.escape, stops)))

    def _probe(self, messages: list[TemplateMessage], role: str, what: str) -> str:
        """Render `messages`, finding whether `role` needs its content as a string or as parts."""
        [content] = (each["content"] for each in messages if each["role"] == role)
        causes = []
        for change in (self._roles_with_parts.add, self._roles_with_parts.remove):
            try:
                if content in (text := self.apply(messages)):
                    return text
                causes.append("it leaves the text out")
            except TemplateError as error:
                causes.append(str(error))
            change(role)
        raise self.refusal(what, causes[0])

    def _end_of_turn(self, answered: str, declared: set[int]) -> int:
        """The declared stop token that follows every reply, or else the first control token."""
        last = earlier = self.encode(answered.rpartition(REPLY)[2])
        with suppress(TemplateError):
            earlier = self.encode(self.apply([ASKED, ANSWERED, ASKED]).rpartition(REPLY)[2])
        always = commonprefix([last, earlier])  # noqa: RUF071
        closers = [token for token in always if token in declared]
        closers += [token for token in last if token in self.control.values()]
        end: int | None = closers[0] if closers else self.tokenizer.eos_token_id
        if end is None:
            raise InputError(
                f"{self.tokenizer.name_or_path} has no token that ends a reply. "
                "Give its tokenizer an eos_token."
            )
        return end


def _in_parts(message: TemplateMessage) -> TemplateMessage:
    if HAS_IMAGES not in message:
        return {**message, "content": [{"type": "text", "text": message["content"]}]}
    pieces = filter(None, re.split(f"({IMAGE_MARK})", message["content"]))
    parts = [{"type": "image"} if p == IMAGE_MARK else {"type": "text", "text": p} for p in pieces]
    return {"role": message["role"], "content": parts}


def calling(content: str, calls: Sequence[dict[str, Any]], turn: int) -> TemplateMessage:
    """An assistant's message with calls. Mistral's templates demand ids of nine characters."""
    numbered = [
        {"id": f"c{turn:04}{number:04}", "type": "function", "function": call}
        for number, call in enumerate(calls)
    ]
    return {"role": "assistant", "content": content, "tool_calls": numbered}


def result_of(call: dict[str, Any], content: str) -> TemplateMessage:
    name = call["function"]["name"]
    return {"role": "tool", "name": name, "tool_call_id": call["id"], "content": content}
