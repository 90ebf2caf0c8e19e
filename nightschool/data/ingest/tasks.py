"""A row as a task of its source's environment, which may read any of the row's cells."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightschool.config.base import is_plugin
from nightschool.config.stages.data import Source
from nightschool.core.hashing import digest
from nightschool.core.plugins import plugin_digest
from nightschool.data.formats.cells import cell_json, cell_text
from nightschool.data.formats.rows import BadRow, Row
from nightschool.data.ingest.by_grader import Posed, model_hash, written_answer
from nightschool.data.ingest.record import Record
from nightschool.types.problem import ENVIRONMENT, ROW, TASK, as_question


def environment_extra(root: Path, source: Source) -> dict[str, object]:
    """What every problem of the source says of its environment. A hash shows a changed file."""
    if not (name := source.environment):
        return {}
    settings = source.episodes.model_dump(mode="json", exclude_defaults=True)
    named: dict[str, object] = {"name": name, "settings": settings}
    if is_plugin(name):
        named["hash"] = plugin_digest(root, name)
    elif source.episodes.user:
        named |= model_hash(root, source.episodes.user.model)
    return {ENVIRONMENT: named}


def row_extra(row: Row) -> dict[str, Any]:
    cells = json.loads(cell_json(dict(row.cells)))
    return {ROW: cells, TASK: digest(cells)[:16]}


def pose_task(record: Record) -> Posed:
    """A task that its rewards score. It needs neither a question nor an answer."""
    extra, question, answer = row_extra(record.row), "", ""
    with suppress(BadRow):
        question = record.read("question", cell_text)
    with suppress(BadRow):
        answer = record.read("answer", written_answer)
    return Posed(question or as_question(extra[ROW]), answer, "", extra)
