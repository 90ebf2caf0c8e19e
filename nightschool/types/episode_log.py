"""An episode as messages, free of any model's tokens. Traces and answers are stored in this way."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import NamedTuple, Self

from nightschool.types.message import Message

Messages = tuple[Message, ...]


class LoggedTurn(NamedTuple):
    reply: str
    reward: float = 0.0
    observation: Messages = ()
    restart: Messages = ()
    """The whole prompt of the next reply, if the context was shortened after this one."""


@dataclass(frozen=True)
class EpisodeLog:
    opening: Messages
    turns: tuple[LoggedTurn, ...]

    def segments(self) -> Iterator[tuple[Messages, Sequence[LoggedTurn]]]:
        """Each prompt with the turns that went on from it. Most episodes have just one."""
        prompt, first = self.opening, 0
        for end, turn in enumerate(self.turns, start=1):
            if turn.restart or end == len(self.turns):
                yield prompt, self.turns[first:end]
                prompt, first = turn.restart, end

    def transcript(self) -> str:
        """The episode for a person to read. Text is indented, so none can pass for a heading."""
        parts = [*map(_shown, self.opening)]
        for number, turn in enumerate(self.turns, start=1):
            parts.append(_under(f"turn {number}, reward {turn.reward:g}", turn.reply))
            parts += map(_shown, turn.observation)
            if turn.restart:
                parts.append("(the context is shortened here)")
        return "\n".join(parts)

    def as_json(self) -> str:
        turns = [
            {
                "reply": turn.reply,
                "reward": turn.reward,
                "observation": [each.as_record() for each in turn.observation],
                "restart": [each.as_record() for each in turn.restart],
            }
            for turn in self.turns
        ]
        return json.dumps({"opening": [each.as_record() for each in self.opening], "turns": turns})

    @classmethod
    def from_json(cls, text: str) -> Self:
        record = json.loads(text)
        turns = (
            LoggedTurn(
                turn["reply"],
                turn["reward"],
                tuple(map(Message.from_record, turn["observation"])),
                tuple(map(Message.from_record, turn["restart"])),
            )
            for turn in record["turns"]
        )
        return cls(tuple(map(Message.from_record, record["opening"])), tuple(turns))


def _shown(message: Message) -> str:
    return _under("environment" if message.role == "user" else message.role, message.content)


def _under(heading: str, text: str) -> str:
    return f"{heading}:\n{indent(text, '  ')}".rstrip()
