"""Posing a row whose reference is kept as written: a label, an object, a query or a reply."""

import re
from collections.abc import Callable, Mapping, Sequence

from nightschool.config.stages.data import Source
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_prose, cell_structure, cell_text, is_blank
from nightschool.data.formats.columns import key
from nightschool.data.formats.names import REPLY
from nightschool.data.formats.rows import BadRow
from nightschool.data.ingest.by_grader import Databases, Posed, written_answer, written_rubric
from nightschool.data.ingest.conversation import (
    Conversation,
    after_thinking,
    reply_text,
    turns,
    worked_reply,
)
from nightschool.data.ingest.posing.answers import refuse_cell_error, split_solution
from nightschool.data.ingest.posing.choices import Options, named_letter
from nightschool.data.ingest.posing.references import STRUCTURED, aliases
from nightschool.data.ingest.record import Record
from nightschool.grading.graders import grader_class
from nightschool.types.problem import ACCEPTED, normalise
from nightschool.types.reasoning import split_reasoning

Marked = Callable[[str], str]
"""Gives the answer that a reply marks in its source's pattern, or else ""."""


def pose_label(
    record: Record, said: Conversation, labels: Mapping[str, str], marked: Marked
) -> Posed:
    """`labels` has the closed set by normalised spelling, and is empty in the first pass."""

    def spelled(label: str) -> str:
        refuse_cell_error(label)
        if labels and normalise(label) not in labels:
            raise BadRow(reasons.NO_SUCH_LABEL, label)
        return labels.get(normalise(label), label)

    def read(cell: object) -> list[str]:
        return [spelled(each) for each in aliases(cell) or [cell_text(cell)] if each]

    given, solution = _reference(record, said, read, marked)
    answer, *accepted = given or [""]
    if _is_mere_reply(record, said) and solution and normalise(answer) not in normalise(solution):
        record.note("a reply that does not name the row's label is not trained on")
        solution = ""
    if accepted:
        record.note("any one of a row's labels counts as right. To ask for all, set grader to set")
    extra: dict[str, object] = {"labels": list(labels.values())}
    if accepted:
        extra[ACCEPTED] = accepted
    return Posed(_with_options(record, said.question, answer), answer, solution, extra)


def _is_mere_reply(record: Record, said: Conversation) -> bool:
    """Whether the solution was only guessed from a reply, which may answer the row's text."""
    column = record.layout.solution
    is_reply = key(str(column)) in REPLY if column else bool(said.reply)
    return is_reply and not record.reading.settings.columns.solution


def pose_structured(record: Record, said: Conversation, marked: Marked) -> Posed:
    write = STRUCTURED[record.reading.settings.grader]
    answer, solution = _reference(record, said, lambda cell: [write(cell)], marked)
    reference = "".join(answer)
    return Posed(_with_options(record, said.question, reference), reference, solution, {})


def pose_demonstration(record: Record, said: Conversation) -> Posed:
    reply = ""
    if record.layout.needs_answer:
        if str(record.cell("verdict")).lower() == "false":
            raise BadRow(reasons.BAD_EXAMPLE)
        is_named = record.reading.settings.columns.answer
        own = said.reply if record.layout.is_chat and not is_named else ""
        written = own or record.read("answer", _as_reply) or said.reply
        reply = after_thinking(record, written) or worked_reply(record, said)
        if not split_reasoning(reply)[1].strip():
            raise record.lacking(reasons.NO_REPLY)
    return Posed(_with_options(record, said.question, reply), reply, "", {})


def pose_query(databases: Databases, record: Record, said: Conversation) -> Posed:
    query = solution = ""
    if record.layout.needs_answer:
        query, solution = record.read("answer", reply_text), worked_reply(record, said)
    posed = databases.pose_query(said.question, query, solution, record.read("database", cell_text))
    if record.layout.needs_answer and not posed.answer:
        raise record.lacking(reasons.NO_QUERY)
    return posed


def pose_as_written(source: Source, record: Record, said: Conversation) -> Posed:
    """The reference and the solution, uncleaned, for a judge or for the user's own grader."""
    if record.layout.choices:
        record.reading.note(
            "there seem to be options, which are shown only if the grader is choice"
        )
    if source.unlabelled:
        return Posed(said.question, "", "", {})
    solution, accepted = worked_reply(record, said), []
    if source.judge.against == "rubric":
        answer = record.read("answer", lambda cell: written_rubric(cell, source.judge.criteria))
    elif grader_class(source.grader).needs_judge:
        answer, *accepted = record.read("answer", _references)
        answer = answer or solution
    else:
        answer = record.read("answer", written_answer)
    refuse_cell_error(answer)
    if not answer:
        raise record.lacking(reasons.NO_REFERENCE)
    return Posed(said.question, answer, solution, {ACCEPTED: accepted} if accepted else {})


def _references(cell: object) -> list[str]:
    return (not isinstance(cell, str) and aliases(cell)) or [reply_text(cell)]


def _as_reply(cell: object) -> str:
    is_object = isinstance(cell, dict) or (isinstance(cell, list) and not turns(cell))
    return written_answer(cell) if is_object and cell != [] else reply_text(cell)


def _reference(
    record: Record, said: Conversation, read: Callable[[object], list[str]], marked: Marked
) -> tuple[list[str], str]:
    """What `read` makes of the answer's cell or else of the reply, and the worked solution."""
    if not record.layout.needs_answer:
        return [], ""
    part = "answer" if record.layout.answer else "solution"
    cell = record.cell(part)
    if isinstance(cell, str | None) or turns(cell):
        solution = worked_reply(record, said)
        written = record.read(part, reply_text) if record.layout.answer else solution
        stated = marked(written) or _without_reasoning(written)
        references = record.read(part, lambda _: read(stated)) if stated else []
        solution = solution or after_thinking(record, written)
    else:
        stated, references = "", record.read(part, read)
        solution = worked_reply(record, said) if record.layout.answer else ""
    if not references:
        raise record.lacking(reasons.NO_REFERENCE)
    return references, "" if solution in (stated, *references) else solution


def _without_reasoning(reply: str) -> str:
    final = split_reasoning(reply)[1].strip()
    return final if final.startswith(("{", "[", "```")) else split_solution(final).answer or final


def _with_options(record: Record, question: str, answer: str) -> str:
    """The question with the row's options under it, by letter if the answer is in letters."""
    cells = record.cells(record.layout.choices)
    if all(map(is_blank, cells)):
        return question
    parts = listed if isinstance(listed := cell_structure(answer), list) else [answer]
    if parts and all(named_letter(str(part)) for part in parts):
        options = Options.of(cells)
        if parts[0] not in options.texts:
            return options.shown_in(question)
    items = cell_structure(cells[0]) if len(cells) == 1 else cells
    if isinstance(items, dict):
        items = [f"{name}: {cell_prose(text)}" for name, text in items.items() if text]
    # An object is shown whole, since the answer may give its id.
    lines = [*filter(None, map(written_answer, items if isinstance(items, list) else [items]))]
    if parts and all(str(part).isdecimal() for part in parts) and not _shows_numbers(lines, parts):
        raise BadRow(reasons.NUMBERED_OPTIONS, answer, column=str(record.layout.answer or ""))
    return "\n".join([f"{question}\n", *(f"- {line}" for line in lines)]) if lines else question


def _shows_numbers(lines: list[str], numbers: Sequence[object]) -> bool:
    return set(map(str, numbers)) <= set(re.findall(r"\d+", "\n".join(lines)))
