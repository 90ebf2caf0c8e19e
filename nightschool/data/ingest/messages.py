"""Reading cells that hold a conversation."""

from typing import NamedTuple

from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_structure, cell_text
from nightschool.data.formats.rows import BadRow

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


class Exchange(NamedTuple):
    system: str = ""
    user: str = ""
    assistant: str = ""


def exchange(cell: object) -> Exchange | None:
    """The messages in a cell of OpenAI's or ShareGPT's form, or None for any other cell.

    Raises BadRow for a conversation of several turns, or with anything but text.
    """
    messages = cell_structure(cell)
    if not isinstance(messages, list) or not messages or not all(map(_is_message, messages)):
        return None
    said: dict[str, str] = {}
    for message in messages:
        role = cell_text(message.get("role", message.get("from"))).lower()
        role = _ROLES.get(role, role)
        # Only one turn is accepted: a later question may depend on an earlier one.
        if role in said or role not in Exchange._fields:
            raise BadRow(reasons.BAD_CHAT)
        said[role] = _content(message.get("content", message.get("value")))
    return Exchange(**said)


def _is_message(item: object) -> bool:
    return isinstance(item, dict) and ("role" in item or "from" in item)


def _content(content: object) -> str:
    if not isinstance(content, list):
        return cell_text(content)
    if not all(isinstance(part, dict) and part.get("text") is not None for part in content):
        raise BadRow(reasons.BAD_CHAT)
    return "\n".join(cell_text(part["text"]) for part in content)
