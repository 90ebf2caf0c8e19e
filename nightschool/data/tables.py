"""The Parquet tables that stages hand to each other, each with an explicit schema."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nightschool.core.batches import batches
from nightschool.core.hashing import unit_interval
from nightschool.core.spool import Mapped
from nightschool.types.episode_log import EpisodeLog
from nightschool.types.message import Message
from nightschool.types.problem import Problem

ROW_GROUP_CHARACTERS = 2**22

PROBLEMS = pa.schema(
    [
        ("id", pa.string()),
        ("question", pa.string()),
        ("answer", pa.string()),
        ("solution", pa.string()),
        ("source", pa.string()),
        ("tags", pa.list_(pa.string())),
        ("grader", pa.string()),
        ("extra", pa.string()),
    ]
)
"""`extra` is a JSON object. It also holds a conversation's other messages, under `_TURNS`, and the
names of the question's `images`."""

_TURNS = ("history", "followups")

INGESTED = pa.schema(
    [
        *PROBLEMS,
        ("role", pa.string()),
        ("cap", pa.int64()),
        ("file", pa.string()),
        ("line", pa.int64()),
    ]
)
"""A problem, its source's role and cap, and where it was read. Curation drops those four."""

DIFFICULTY = pa.schema(
    [
        ("id", pa.string()),
        ("samples", pa.int64()),
        ("correct", pa.int64()),
        ("pass_rate", pa.float64()),
        ("route", pa.string()),
    ]
)
"""`route` is easy, learnable or hard. `pass_rate` is null where nothing was measured."""

TRACES = pa.schema(
    [
        ("id", pa.string()),
        ("question", pa.string()),
        ("answer", pa.string()),
        ("response", pa.string()),
        ("origin", pa.string()),
        ("messages", pa.string()),
    ]
)
"""One right response per problem. `origin` is solution or teacher.

`messages` is the conversation before the response as JSON, or null if that is just the question.
For an environment's episode it is the object of `EpisodeLog`, and `response` is its transcript.
"""

ANSWERS = pa.schema(
    [
        ("id", pa.string()),
        ("split", pa.string()),
        ("source", pa.string()),
        ("tags", pa.list_(pa.string())),
        ("question", pa.string()),
        ("answer", pa.string()),
        ("response", pa.string()),
        ("extracted", pa.string()),
        ("reason", pa.string()),
        ("correct", pa.bool_()),
        ("grader_failed", pa.bool_()),
        ("formatted", pa.bool_()),
        ("truncated", pa.bool_()),
        ("tokens", pa.int64()),
        ("calls", pa.int64()),
        ("grader", pa.string()),
        ("score", pa.float64()),
        ("model_labelled", pa.bool_()),
        ("prompt_too_long", pa.bool_()),
        ("loss", pa.float64()),
        ("bytes", pa.int64()),
        ("turns", pa.int64()),
        ("episode", pa.string()),
        ("images", pa.list_(pa.string())),
    ]
)
"""A model's response to a dev, test or benchmark problem, graded leniently.

Only an environment's episode has `turns`, and `episode`, the JSON of its `EpisodeLog`. Its
`response` is the transcript.

A demonstration has no response or verdict. It has the `loss` on its assistant turns, summed in
nats, with the number of their `tokens` and `bytes`.
"""


def problem_row(problem: Problem) -> dict[str, Any]:
    extra = dict(problem.extra)
    for key in _TURNS:
        if key in extra:
            raise ValueError(f"The key {key!r} of a problem's `extra` is reserved.")
        if messages := getattr(problem, key):
            extra[key] = list(map(_fields, messages))
    if problem.images:
        extra["images"] = problem.images
    return {
        "id": problem.id,
        "question": problem.question,
        "answer": problem.answer,
        "solution": problem.solution,
        "source": problem.source,
        "tags": list(problem.tags),
        "grader": problem.grader,
        "extra": json.dumps(extra, sort_keys=True) if extra else "{}",
    }


def sample_by_hash(problems: Sequence[Problem], most: int | None, salt: str) -> Sequence[Problem]:
    """At most that many of the problems, chosen by the hash of their ids, in their own order."""
    ranks = [unit_interval(salt, problem.id) for problem in problems]
    chosen = sorted(range(len(ranks)), key=ranks.__getitem__)[:most]
    return Mapped(problems.__getitem__, sorted(chosen))


def row_problem(row: Mapping[str, Any]) -> Problem:
    extra = json.loads(row["extra"])
    history, followups = (tuple(map(_message, extra.pop(key, ()))) for key in _TURNS)
    images = tuple(extra.pop("images", ()))
    return Problem(
        question=row["question"],
        answer=row["answer"],
        solution=row["solution"],
        source=row["source"],
        tags=tuple(row["tags"]),
        grader=row["grader"],
        extra=extra,
        history=history,
        followups=followups,
        images=images,
    )


def images_in(extra: str) -> list[str]:
    """The names of all of a row's images, from its `extra`, which is parsed only if it has any."""
    if '"images"' not in extra:
        return []
    fields = json.loads(extra)
    messages = (*fields.get("history", ()), fields, *fields.get("followups", ()))
    return [name for message in messages for name in message.get("images", ())]


def trace_row(problem: Problem, response: str, origin: str) -> dict[str, Any]:
    is_conversation = len(problem.messages) > 1 or problem.images
    return {
        "id": problem.id,
        "question": problem.question,
        "answer": problem.answer,
        "response": response,
        "origin": origin,
        "messages": json.dumps([*map(_fields, problem.messages)]) if is_conversation else None,
    }


def episode_row(problem: Problem, episode: str, origin: str) -> dict[str, Any]:
    """The trace of an episode, given as JSON. Without a reference, its answer is its last reply."""
    log = EpisodeLog.from_json(episode)
    answer = problem.answer or log.turns[-1].reply.strip() or "(no reply)"
    return trace_row(problem, log.transcript(), origin) | {"answer": answer, "messages": episode}


def trace_episode(row: Mapping[str, Any]) -> EpisodeLog | None:
    stored = row.get("messages") or ""
    return EpisodeLog.from_json(stored) if stored.startswith("{") else None


def trace_messages(row: Mapping[str, Any]) -> list[Message]:
    """The conversation before a trace's response. Tables of earlier releases have no `messages`."""
    if episode := trace_episode(row):
        return list(episode.opening)
    if stored := row.get("messages"):
        return list(map(_message, json.loads(stored)))
    return [Message("user", row["question"])]


def _fields(message: Message) -> dict[str, Any]:
    # Tools stay JSON text, since `extra` has its keys sorted and a prompt shows their order.
    tools = {"tools": message.tools} if message.tools else {}
    images = {"images": message.images} if message.images else {}
    return {"role": message.role, "content": message.content, **tools, **images}


def _message(fields: Mapping[str, Any]) -> Message:
    tools, images = (tuple(fields.get(key, ())) for key in ("tools", "images"))
    return Message(fields["role"], fields["content"], tools=tools, images=images)


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]], schema: pa.Schema) -> None:
    """Write the rows as they come, a row group at a time. A failure leaves no table."""

    def share(row: Mapping[str, Any]) -> float:
        return sum(len(v) for v in row.values() if isinstance(v, str)) / ROW_GROUP_CHARACTERS

    groups = batches(rows, share)
    try:
        with pq.ParquetWriter(path, schema) as writer:
            # A table without rows has one empty group.
            writer.write_table(pa.Table.from_pylist(next(groups, []), schema))
            for group in groups:
                writer.write_table(pa.Table.from_pylist(group, schema))
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def read_rows(path: Path) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = pq.read_table(path).to_pylist()
    return rows


def count_rows(path: Path) -> int:
    return int(pq.read_metadata(path).num_rows)


def stream_rows(path: Path, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
    """A table's rows, read a page at a time however large its row groups are."""
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        for batch in file.iter_batches(64, columns=columns, use_threads=False):
            yield from batch.to_pylist()


def read_problems(path: Path) -> list[Problem]:
    return list(stream_problems(path))


def stream_problems(path: Path) -> Iterator[Problem]:
    return map(row_problem, stream_rows(path))
