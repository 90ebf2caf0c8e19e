"""What deduplication must know of the messages around a question."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nightschool.data.curation.table import CurationTable, Reason
from nightschool.data.tables import PROBLEMS, images_in, row_problem
from nightschool.types.message import Message
from nightschool.types.problem import TASK, Problem, normalise

MOST_SYSTEMS = 3
"""A question that is asked under more system messages than this is about what they hold."""


class Context(NamedTuple):
    """Hashes of the messages around a question. Each is 0 where there are none."""

    turns: int = 0
    system: int = 0


def context_of(fields: Mapping[str, Any]) -> Context:
    """`fields` need hold only the row's `extra`, which is not parsed for a lone question."""
    if not any(f'"{key}"' in fields["extra"] for key in ("history", "followups", "images", TASK)):
        return Context()
    extra = json.loads(fields["extra"])
    # Tasks are copies only if their whole rows are, since an environment may read any cell.
    turns: list[tuple[str, ...]] = [(extra[TASK],)] if TASK in extra else []
    if images := images_in(fields["extra"]):
        turns.append(tuple(images))
    systems: list[tuple[str, ...]] = []
    for place in ("history", "followups"):
        for message in extra.get(place, ()):
            said = message["role"], normalise(message["content"]), *message.get("tools", ())
            (systems if message["role"] == "system" else turns).append((place, *said))
    return Context(*(hash(tuple(each)) if each else 0 for each in (turns, systems)))


def subjects(questions: Sequence[int], contexts: Sequence[Context]) -> list[int]:
    """For each row, a hash of the context that another row must share to be a copy of it.

    A system message is mostly an instruction, and a test question under another one is still that
    question. But "Is this review positive?" is a new problem under each review.
    """
    systems = defaultdict(set)
    for question, context in zip(questions, contexts, strict=True):
        if context.system:
            systems[question].add(context.system)
    return [
        hash(context) if len(systems.get(question, ())) > MOST_SYSTEMS else context.turns
        for question, context in zip(questions, contexts, strict=True)
    ]


def drop_leaking_conversations(table: CurationTable, rows: Sequence[int]) -> None:
    """Drop each training conversation that begins with a held-out problem and a reply to it.

    SFT takes loss on that reply too. A demonstration leaks only with its own reply, since many
    conversations may open with the same greeting.

    A held-out demonstration is scored on its earlier replies too, so a training problem that is
    the whole of its opening is dropped as well.
    """
    held_out: dict[tuple[object, ...], int] = {}
    scored: dict[tuple[int, str], int] = {}
    # Rows are numbered by priority, so every held-out row comes before the first of train.
    for row, fields in zip(rows, table.read(rows, [*PROBLEMS.names, "split"]), strict=True):
        problem = row_problem(fields)
        if fields["split"] != "train":
            reply = normalise(problem.answer) if problem.is_demonstration else None
            held_out.setdefault((turns_key(problem.messages), reply), row)
            if problem.is_demonstration:
                scored |= dict.fromkeys(_exchanges(problem), row)
            continue
        match = scored.get((turns_key(problem.messages), normalise(problem.answer)))
        if match is not None:
            table.drop(row, Reason.CONTAMINATION, "a held-out conversation opens with it", match)
        for opening, reply in _exchanges(problem):
            match = held_out.get((opening, reply), held_out.get((opening, None)))
            if match is not None:
                table.drop(row, Reason.CONTAMINATION, "an earlier turn answers it", match)


def _exchanges(problem: Problem) -> Iterator[tuple[int, str]]:
    for place, message in enumerate(problem.messages):
        if message.role == "assistant":
            yield turns_key(problem.messages[:place]), normalise(message.content)


def turns_key(messages: Sequence[Message]) -> int:
    """A hash of a conversation without its system messages."""
    turns = (message for message in messages if message.role != "system")
    return hash(tuple((each.role, normalise(each.content), *each.images) for each in turns))
