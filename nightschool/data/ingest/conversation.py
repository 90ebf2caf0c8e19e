"""Putting together a row's conversation, from its question, system message, history and tools."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_structure, cell_text, is_blank
from nightschool.data.formats.columns import key
from nightschool.data.formats.names import REPLY
from nightschool.data.formats.rows import BadRow
from nightschool.data.ingest.images import PLACEHOLDER, UNNAMED, ImageReader, with_images
from nightschool.data.ingest.messages import ReadImage, cell_messages, cell_tools, with_reasoning
from nightschool.data.ingest.record import Record
from nightschool.types.message import IMAGE_MARK, Image, Message, as_turns

_PLACES_OF_MEDIA = (PLACEHOLDER, "<video>", "<audio>")


class Conversation(NamedTuple):
    history: tuple[Message, ...]
    question: str
    followups: tuple[Message, ...]
    reply: str
    """The assistant's last message if it ends the conversation, or else ""."""
    images: tuple[str, ...] = ()

    @property
    def system(self) -> str:
        return "\n".join(message.content for message in self.history if message.role == "system")


def conversation(record: Record, reader: ImageReader) -> Conversation:
    """The row's messages, divided at the last turn of the user's."""
    _refuse_media(record)
    images = reader.in_columns(record)
    messages = record.read("question", partial(_asked, reader=reader, has_images=bool(images)))
    if messages[-1].role != "assistant":
        messages = _continued(messages, record, reader)
    messages = _with_system(record, [*_earlier_turns(record, reader), *messages])
    if images or any(message.images for message in messages):
        messages = with_images(messages, images)
    reply = messages.pop().content if messages[-1].role == "assistant" else ""
    asked = [place for place, message in enumerate(messages) if message.role == "user"]
    if not asked or not messages[asked[-1]].content:
        raise record.lacking(reasons.NO_QUESTION, "question")
    last = asked[-1]
    if messages[last].images and not messages[last].content.replace(IMAGE_MARK, "").strip():
        record.note("the question has no words, and is only its image")
    history, followups = tuple(messages[:last]), tuple(messages[last + 1 :])
    return Conversation(history, messages[last].content, followups, reply, messages[last].images)


def reply_text(cell: object) -> str:
    """A cell as the text of a reply. Of messages, that is the last if it is the assistant's."""
    if messages := cell_messages(cell, _unread):
        return messages[-1].content if messages[-1].role == "assistant" else ""
    return cell_text(cell)


def worked_reply(record: Record, said: Conversation) -> str:
    """The row's solution, or else its conversation's reply, after any reasoning that led to it."""
    solution = record.read("solution", lambda cell: reply_text(_steps(cell)))
    if solution and key(str(record.layout.solution)) not in REPLY:
        return solution
    return after_thinking(record, solution or said.reply) or record.read("thinking", _thinking)


def after_thinking(record: Record, reply: str) -> str:
    return reply and with_reasoning(record.read("thinking", _thinking), reply)


def _thinking(cell: object) -> str:
    steps = _steps(cell)
    return cell_text(steps) if isinstance(steps, str) else ""  # It may be only a flag.


def _steps(cell: object) -> object:
    """Join a solution that is a list of steps into one text. Any other cell is unchanged."""
    if isinstance(cell, list) and all(isinstance(step, str) for step in cell):
        return "\n".join(cell)
    return cell


def _refuse_media(record: Record) -> None:
    for column in record.layout.media:
        cell = column.of(record.row.cells)
        if not is_blank(cell) and cell_structure(cell):
            raise BadRow(reasons.MEDIA, column=str(column))


def _unread(_: object) -> Image:
    """For a cell of which only the replies are wanted."""
    return UNNAMED


def _asked(cell: object, reader: ImageReader, *, has_images: bool) -> list[Message]:
    messages = cell_messages(cell, reader) or [Message("user", cell_text(cell))]
    unfilled = tuple(each for each in _PLACES_OF_MEDIA if not (has_images and each == PLACEHOLDER))
    for text in (message.content for message in messages if message.role == "user"):
        if text.startswith(unfilled) or text.endswith(unfilled):
            is_read = PLACEHOLDER in unfilled and PLACEHOLDER in text and reader.is_on
            raise BadRow(reasons.IMAGE_COUNT if is_read else reasons.MEDIA, text)
    return messages


def _continued(prompt: list[Message], record: Record, reader: ImageReader) -> list[Message]:
    """The prompt with the turns that its completion takes before the last reply, if any."""
    for part in ("solution", "answer"):
        completion = record.read(part, partial(turns, read_image=reader))
        if sum(message.role == "assistant" for message in completion) > 1:
            repeats_prompt = completion[0].role != "assistant"
            return completion[:-1] if repeats_prompt else prompt + completion[:-1]
    return prompt


def turns(cell: object, read_image: ReadImage | None = None) -> list[Message]:
    """The messages in a cell that may instead hold a structured answer with the same keys."""
    try:
        return cell_messages(cell, read_image or _unread)
    except BadRow as bad:
        if read_image and bad.reason in reasons.OF_MEDIA:
            raise
        return []


def _earlier_turns(record: Record, reader: ImageReader) -> list[Message]:
    """The row's history. A column of that name may hold something else, such as a patient's."""
    cell = record.cell("history")
    is_other = not (is_blank(cell) or isinstance(cell_structure(cell), list))
    if is_other and not record.reading.settings.columns.history:
        record.note(
            f"{record.layout.history} is left out, since it lists no turns. If it belongs to the "
            "question, name both in columns.question"
        )
        return []
    return record.read("history", partial(_history, reader=reader))


def _history(cell: object, reader: ImageReader) -> list[Message]:
    """Earlier turns: messages, or Alpaca's pairs of a question and its reply."""
    items = cell_structure(cell)
    if is_blank(items) or items == []:
        return []
    if isinstance(items, list) and all(isinstance(i, list) and len(i) == 2 for i in items):
        return as_turns((cell_text(asked), cell_text(replied)) for asked, replied in items)
    if messages := cell_messages(items, reader):
        return messages
    raise BadRow(
        reasons.BAD_CHAT,
        cure="Give messages, or pairs of a question and its reply. If the column holds no turns, "
        "set columns.history to '', and name it in columns.question if it belongs there.",
    )


def _with_system(record: Record, messages: list[Message]) -> list[Message]:
    """The messages after one system message, which has the row's own system text and tools."""
    if len(messages) == 1 and not (
        record.layout.system or record.layout.tools or messages[0].tools
    ):
        return messages
    opening = next((p for p, m in enumerate(messages) if m.role != "system"), len(messages))
    texts = [record.read("system", cell_text), *(each.content for each in messages[:opening])]
    listed = record.cell("tools")
    tools = cell_tools(listed) + tuple(tool for message in messages for tool in message.tools)
    if not tools and not is_blank(listed) and cell_structure(listed) != []:
        record.note(f"{record.layout.tools} is left out, since it lists no functions with names")
    text = "\n\n".join(dict.fromkeys(filter(None, texts)))
    system = [Message("system", text, tools=tuple(dict.fromkeys(tools)))] if text or tools else []
    return system + [replace(m, tools=()) if m.tools else m for m in messages[opening:]] or messages
