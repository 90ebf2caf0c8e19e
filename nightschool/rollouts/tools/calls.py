"""Parsing and writing tool calls, in two formats: tags, and the chat template's own JSON."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from nightschool.rollouts.tools.tool import Tool
from nightschool.types.reasoning import (
    RESULT_CLOSE,
    RESULT_OPEN,
    THINK_CLOSE,
    THINK_OPEN,
    broken_up,
)

_JSON = json.JSONDecoder(strict=False)
_THOUGHT = re.compile(
    rf"\A(?:(?!{THINK_OPEN}).)*?{THINK_CLOSE}|{THINK_OPEN}.*?(?:{THINK_CLOSE}|\Z)", re.DOTALL
)
"""Matches a span of reasoning, whether the prompt or the text itself opened it."""


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Mapping[str, Any] | None
    """The call's arguments, or None if they could not be parsed."""


Found = tuple[Call, int, int]
"""A call, with where it starts and ends."""


class CallFormat(Protocol):
    def find(self, text: str, start: int) -> Iterator[Found]: ...

    def write(self, call: Call) -> str: ...


def calls_in(turn: str, form: CallFormat) -> list[Found]:
    """The tool calls in a turn, apart from any inside its reasoning."""
    edges = [
        0,
        *(edge for thought in _THOUGHT.finditer(turn) for edge in thought.span()),
        len(turn),
    ]
    aloud = zip(edges[::2], edges[1::2], strict=True)
    return [found for start, end in aloud for found in form.find(turn[:end], start)]


def rewritten(turn: str, form: CallFormat, write: Callable[[Call], str | None]) -> str:
    """The turn with each readable call replaced by what `write` gives, if it gives anything."""
    for call, start, end in reversed(calls_in(turn, form)):
        if call.arguments is not None and (written := write(call)):
            turn = turn[:start] + written + turn[end:]
    return turn


class Tags:
    """The call format that suits any model, such as `<python>2 ** 10</python>`.

    A tool whose only parameter is a string takes plain text between its tags. Any other takes a
    JSON object.
    """

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self._tools = tools
        self._opening = re.compile(f"<({'|'.join(map(re.escape, tools))})>")

    def instructions(self) -> str:
        lines = [f"To use a tool, write its tags and stop. {RESULT_OPEN} brings what it gave."]
        for name, tool in self._tools.items():
            inside = tool.text_parameter or f"JSON of the schema {json.dumps(tool.parameters)}"
            lines.append(f"<{name}>{inside}</{name}> {tool.description}")
        return "\n".join(lines)

    def results(self, outputs: list[str]) -> str:
        return "\n".join(f"{RESULT_OPEN}{output}{RESULT_CLOSE}" for output in outputs)

    def find(self, text: str, start: int) -> Iterator[Found]:
        while opening := self._opening.search(text, start):
            name, start = opening[1], opening.end()
            if (closing := text.find(f"</{name}>", start)) >= 0:
                inside, start = text[start:closing], closing + len(f"</{name}>")
                yield Call(name, self._arguments(name, inside)), opening.start(), start

    def write(self, call: Call) -> str:
        """The call in tags, or an empty text if tags cannot express it, as for an unknown tool."""
        if call.name not in self._tools or call.arguments is None:
            return ""
        inside = json.dumps(call.arguments, ensure_ascii=False)
        if parameter := self._tools[call.name].text_parameter:
            if not isinstance(text := call.arguments.get(parameter), str):
                return ""
            inside = text
        closing = f"</{call.name}>"
        return f"<{call.name}>{broken_up(inside, [closing])}{closing}"

    def _arguments(self, name: str, inside: str) -> Mapping[str, Any] | None:
        if parameter := self._tools[name].text_parameter:
            return {parameter: inside}
        value, end = json_at(inside := inside.strip() or "{}", 0)
        return value if end == len(inside) else None


@dataclass(frozen=True)
class JsonCalls:
    """A chat template's own call format: `{"name": …, "arguments": …}` between two markers."""

    opening: str
    closing: str
    key: str
    """The JSON key under which the template puts the arguments."""
    seen: tuple[str, str]
    """The two markers as they appear in a sample's text, which has no control tokens."""

    def find(self, text: str, start: int) -> Iterator[Found]:
        opening, closing = (re.escape(each.strip()) for each in self.seen)
        announced = any(map(str.isalpha, opening))
        begins = re.compile(rf"{opening}\s*" + ("" if announced else r'(?=\{\s*"name")'))
        ends = re.compile(rf"(?:\s*{closing})?" if closing else "")
        while begun := begins.search(text, start):
            value, end = json_at(text, begun.end())
            start = max(ended.end() if (ended := ends.match(text, end)) else end, begun.start() + 1)
            name, arguments = map((value or {}).get, ("name", self.key))
            if isinstance(name, str) and isinstance(arguments, dict):
                yield Call(name, arguments), begun.start(), start
            elif announced:
                yield Call("", None), begun.start(), start

    def write(self, call: Call) -> str:
        written = json.dumps({"name": call.name, self.key: call.arguments}, ensure_ascii=False)
        return f"{self.opening}{written}{self.closing}"


def json_at(text: str, start: int) -> tuple[dict[str, Any] | None, int]:
    """The JSON object that begins at `start`, or None, and where it ends."""
    with suppress(ValueError, RecursionError):
        value, end = _JSON.raw_decode(text, start)
        json.dumps(value, ensure_ascii=False).encode()  # No table can store half a surrogate pair.
        if isinstance(value, dict):
            return value, end
    return None, start
