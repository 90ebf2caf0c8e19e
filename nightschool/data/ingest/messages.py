"""Reading cells that hold messages, in the forms of OpenAI, ShareGPT, Anthropic and Gemini."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal

from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_json, cell_structure, cell_text, is_blank
from nightschool.data.formats.rows import BadRow
from nightschool.types.message import Image, Message, written_call

_CALL = "function_call"
_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai", _CALL), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
}
_CONTENT = ("content", "value", "text", "parts")
_REASONING = ("reasoning_content", "reasoning", "thinking")
_MEDIA = ("image", "audio", "video", "file", "document", "inline")

ReadImage = Callable[[object], Image]


def cell_messages(cell: object, read_image: ReadImage | None = None) -> list[Message]:
    """The messages in a cell, or none if it holds anything else.

    Raises BadRow for an unknown role, and for any media but a user's images with `read_image`.
    """
    items = cell_structure(cell)
    if not isinstance(items, list) or not all(map(_is_message, items)):
        return []
    messages: list[Message] = []
    for message in (each for item in items for each in _messages(item, read_image)):
        # Some layouts give a reply's text and each of its calls a message of their own.
        if messages and message.role == messages[-1].role == "assistant":
            message = replace(message, content=_lines([messages.pop().content, message.content]))
        messages.append(message)
    return messages


def cell_tools(cell: object) -> tuple[str, ...]:
    """The functions that a cell lists, each as JSON text in OpenAI's form."""
    listed = cell_structure(cell)
    tools = map(cell_structure, listed if isinstance(listed, list) else [listed])
    functions = [_first(tool, ["function"]) or tool for tool in tools if isinstance(tool, dict)]
    return tuple(
        cell_json({"type": "function", "function": _with_parameters(function)})
        for function in functions
        if isinstance(function, dict) and function.get("name")
    )


def with_reasoning(reasoning: str, reply: str) -> str:
    if not reasoning or reply.startswith("<think>"):
        return reply
    reasoning = reasoning.removeprefix("<think>").removesuffix("</think>").strip()
    return f"<think>\n{reasoning}\n</think>\n\n{reply}".rstrip()


def _is_message(item: object) -> bool:
    # A record of a person's role, or of a letter's sender, has none of the other keys.
    keys = (*_CONTENT, "tool_calls", _CALL)
    return isinstance(item, dict) and bool({"role", "from"} & item.keys() and keys & item.keys())


def _messages(item: Mapping[str, Any], read_image: ReadImage | None) -> list[Message]:
    """One message, after any results of tools that stand among its parts."""
    speaker = cell_text(_first(item, ("role", "from"))).lower().replace("-", "_")
    if (role := _ROLES.get(speaker)) is None:
        raise BadRow(reasons.BAD_CHAT, f"a message has the role {speaker!r}")
    read_image = read_image if role == "user" else None
    beside = _listed(_first(item, ("images", "image")))
    if _first(item, ["audio"]) or (beside and not read_image):
        raise BadRow(reasons.MEDIA)
    if role == "assistant" and _first(item, ("weight", "loss_weight")) == 0:
        raise BadRow(reasons.UNWEIGHTED)
    content = _first(item, _CONTENT)
    if role == "tool":
        return [Message(role, _result(content))]
    parts = content if isinstance(content, list) else [content]
    if read_image and (beside or any(map(_is_image, parts))):
        return [_with_images([*({"image": each} for each in beside), *parts], read_image)]
    calls = _listed(_first(item, ("tool_calls", _CALL)))
    if speaker == _CALL:
        calls, content = _listed(content), None

    texts, results, reasoning = [], [], [cell_text(_first(item, _REASONING))]
    for part in content if isinstance(content, list) else [content]:
        kind = str(part.get("type") or "text") if isinstance(part, dict) else ""
        if kind == "tool_use":
            calls.append(part)
        elif kind == "tool_result":
            results.append(Message("tool", _result(part.get("content"))))
        elif kind in _REASONING:
            reasoning.append(cell_text(_first(part, (kind, *_CONTENT))))
        else:
            texts.append(_text(part))
    text = with_reasoning(_lines(reasoning), _lines([*texts, *map(_call, calls)]))
    message = Message(role, text, tools=cell_tools(_first(item, ("tools", "functions"))))
    return results if results and not text else [*results, message]


def _is_image(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    inline = _first(part, ("inline_data", "inlineData"))
    kind = (
        _first(inline, ("mime_type", "mimeType")) if isinstance(inline, dict) else part.get("type")
    )
    return "image" in str(kind) or (kind is None and bool(_first(part, ("image", "image_url"))))


def _with_images(parts: Iterable[object], read_image: ReadImage) -> Message:
    pieces: list[str | Image] = []
    for is_image, run in groupby(parts, _is_image):
        alike = list(run)
        pieces += map(read_image, alike) if is_image else [_lines(map(_text, alike))]
    return Message.of("user", pieces)


def _text(part: object) -> str:
    if not isinstance(part, dict):
        return cell_text(part)
    marks = [str(part.get("type")), *(name for name, value in part.items() if value)]
    if any(medium in mark for mark in marks for medium in _MEDIA):
        raise BadRow(reasons.MEDIA)
    if not part.keys() & _CONTENT:
        raise BadRow(reasons.BAD_CHAT, f"a part of a message has no text: {cell_json(part)}")
    return cell_text(_first(part, _CONTENT))


def _result(content: object) -> str:
    if isinstance(content, list) and content and all(map(_is_typed_part, content)):
        return _lines(map(_text, content))
    return cell_json(content) if isinstance(content, list | dict) else cell_text(content)


def _is_typed_part(part: object) -> bool:
    return isinstance(part, dict) and str(part.get("type")).startswith(("text", *_MEDIA))


def _call(call: object) -> str:
    function = (_first(call, ["function"]) or call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not function.get("name"):
        raise BadRow(reasons.BAD_CHAT, f"a call names no function: {cell_json(call)}")
    arguments = cell_structure(_first(function, ("arguments", "input", "parameters")) or {})
    if not isinstance(arguments, dict):
        raise BadRow(reasons.BAD_CHAT, f"a call's arguments are no object: {cell_json(arguments)}")
    return written_call(cell_text(function["name"]), json.loads(cell_json(arguments)))


def _with_parameters(function: Mapping[str, object]) -> dict[str, object]:
    """The function with its schema as an object under `parameters`, whatever it was stored as."""
    renamed = {"parameters" if name == "input_schema" else name: v for name, v in function.items()}
    return {
        name: cell_structure(value) if name == "parameters" else value
        for name, value in renamed.items()
        if name != "type" and value is not None
    }


def _listed(cell: object) -> list[object]:
    value = cell_structure(cell)
    return list(value) if isinstance(value, list) else [value] if value else []


def _first(fields: Mapping[str, Any], names: Iterable[str]) -> Any:
    """The first of these fields that is filled. Parquet gives every message every field."""
    return next((fields[name] for name in names if not is_blank(fields.get(name))), None)


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))
