"""Converting a row's cells to a problem."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial

from nightschool.config.base import is_plugin
from nightschool.config.stages.data import REASONING_GYM
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_structure, cell_text
from nightschool.data.formats.layout import Layout
from nightschool.data.formats.rows import BadRow, Reading, Row
from nightschool.data.ingest.by_grader import Databases, Posed, source_extra
from nightschool.data.ingest.conversation import Conversation, conversation, worked_reply
from nightschool.data.ingest.images import ImageReader, is_filled
from nightschool.data.ingest.posing import as_written
from nightschool.data.ingest.posing.answers import refuse_cell_error
from nightschool.data.ingest.posing.final_answers import Final, FinalAnswers
from nightschool.data.ingest.posing.forms import answer_forms, answer_in_form
from nightschool.data.ingest.posing.programs import pose_program
from nightschool.data.ingest.posing.quiz import Quiz
from nightschool.data.ingest.record import Record
from nightschool.data.ingest.remarks import Remarks
from nightschool.data.ingest.tasks import environment_extra, pose_task, row_extra
from nightschool.data.sources.origin import Origin
from nightschool.grading.graders import Graders, grader_class
from nightschool.types.message import images_of
from nightschool.types.problem import (
    ANSWER_FORMATS,
    DEMONSTRATIONS,
    ENVIRONMENT,
    GENERATED,
    IMAGE_SIZE,
    Problem,
    normalise,
)

_MOJIBAKE = re.compile("â€|Ã[\u00a0-\u00bf\u2014]|Â[\u00a0-\u00bf]|\ufffd")
_TOTAL = re.compile("(?:grand |sub)?totals?:?|sum:?|average:?", re.IGNORECASE)


class Converter:
    """Converts the rows of one file, and notes what it had to guess."""

    def __init__(
        self,
        origin: Origin,
        reading: Reading,
        graders: Graders,
        labels: Sequence[str],
        reread: Callable[[], Iterator[Row]],
    ) -> None:
        """`reread` gives the file's rows again, for what no single row shows."""
        self._origin, self._reading, self._graders = origin, reading, graders
        self._settings = settings = reading.settings
        self._grader = grader_class(settings.grader)
        self._labels = {normalise(label): label for label in labels}
        self._extra = source_extra(origin.root, settings) | environment_extra(origin.root, settings)
        self._databases = Databases(origin.root, settings) if self._grader.needs_database else None
        self._layout = lru_cache(maxsize=256)(self._find_layout)
        self._remarks, self._images = Remarks(reading), ImageReader(origin, reading)
        self._final_answers = FinalAnswers(reading, graders)
        self._quiz = Quiz(settings, lambda: self._records(reread()))

    def problem(self, row: Row) -> Problem:
        """The problem in a row. Raises BadRow if the row must be set aside."""
        record = Record(row, self._layout(tuple(row.cells)), self._reading)
        if self._settings.environment and any(map(is_filled, record.cells(record.layout.images))):
            cure = (
                "An environment shows no images. To let it have the cell, set columns.images to ''."
            )
            raise BadRow(reasons.MEDIA, cure=cure)
        if self._settings.grader == ENVIRONMENT:
            return self._task(record)
        said = conversation(record, self._images)
        if self._settings.environment and (said.images or images_of(said.history)):
            raise BadRow(reasons.MEDIA, cure="An environment shows no images.")
        refuse_cell_error(said.question)
        if _TOTAL.fullmatch(said.question) and not said.history:
            raise BadRow(reasons.TOTALS)
        forms = answer_forms(self._settings.answer_format, f"{said.system}\n{said.question}")
        grader, posed = self._pose(record, said, forms)
        self._remarks.on_question(record, posed.question, said.history)
        if lines := self._lines_for_every_question():
            posed = posed.between("", lines)

        question, answer, solution, extra = posed
        if is_plugin(self._settings.environment or ""):
            extra = extra | row_extra(row)
        if self._grader.needs_image:
            extra = extra | {IMAGE_SIZE: self._image_size(said)}
        turns = (message.content for message in (*said.history, *said.followups))
        size = sum(map(len, (question, answer, solution, *turns)))
        if size > self._reading.limits.row_characters:
            raise BadRow(reasons.TOO_LONG)
        if not question.isascii() and _MOJIBAKE.search(question):
            record.note("the question looks garbled by an earlier wrong encoding")
        return Problem(
            question=question,
            answer=answer,
            solution=solution or None,
            source=self._origin.source,
            tags=self._tags_of(record),
            grader=grader,
            extra=self._extra | extra,
            history=said.history,
            followups=said.followups,
            images=said.images,
        )

    def finish(self) -> None:
        """Add the warnings that depend on the whole file. Call it after the last row."""
        self._final_answers.finish()
        self._remarks.finish()

    def _task(self, record: Record) -> Problem:
        if record.layout.missing:
            raise record.lacking(reasons.NO_QUESTION, "question")
        posed = pose_task(record)
        if lines := self._lines_for_every_question():
            posed = posed.between("", lines)
        source, tags, extra = self._origin.source, self._tags_of(record), self._extra | posed.extra
        return Problem(posed.question, posed.answer, None, source, tags, ENVIRONMENT, extra)

    def _image_size(self, said: Conversation) -> tuple[int, int]:
        names, store = [*images_of(said.history), *said.images], self._origin.images
        if not (names and store):
            raise BadRow(reasons.NO_IMAGE, cure="Name the images' column in columns.images.")
        return store.size(names[-1])

    def _tags_of(self, record: Record) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._settings.tags, *record.read("tags", _tags)]))

    def _pose(self, record: Record, said: Conversation, forms: list[str]) -> tuple[str, Posed]:
        """The row's grader, and its problem as that grader needs it."""
        settings, grader = self._settings, self._settings.grader
        if self._grader.runs_code:
            return grader, pose_program(settings.code, record, said)
        if self._databases:
            return grader, as_written.pose_query(self._databases, record, said)
        if grader == DEMONSTRATIONS:
            return grader, as_written.pose_demonstration(record, said)

        marked = partial(answer_in_form, forms=forms, graders=self._graders)
        if self._grader.needs_judge or is_plugin(grader) or grader == GENERATED:
            posed = as_written.pose_as_written(settings, record, said)
            if grader == GENERATED and self._origin.address.startswith(REASONING_GYM):
                posed.extra[GENERATED] = record.row.cells[GENERATED]
            forms = answer_forms(settings.answer_format)
        elif self._grader.needs_labels:
            posed = as_written.pose_label(record, said, self._labels, marked)
        elif self._grader.structured:
            posed = as_written.pose_structured(record, said, marked)
        else:
            final = partial(self._final, record, said, forms)
            grader, posed = self._quiz.pose(record, said.question, final)
        return grader, posed._replace(
            extra=posed.extra | {ANSWER_FORMATS: forms}
        ) if forms else posed

    def _final(self, record: Record, said: Conversation, forms: list[str], is_math: bool) -> Final:
        if not record.layout.needs_answer:
            return Final()
        return self._final_answers.read(record, worked_reply(record, said), forms, is_math=is_math)

    def _lines_for_every_question(self) -> str:
        shown = ", ".join(self._labels.values()) if self._settings.show_labels else ""
        return "\n\n".join(filter(None, (shown and f"Labels: {shown}", self._settings.instruction)))

    def _records(self, rows: Iterator[Row]) -> Iterator[Record]:
        unheard = Reading(self._reading.address, self._settings, self._reading.limits)
        for row in rows:
            with suppress(BadRow):
                yield Record(row, self._layout(tuple(row.cells)), unheard)

    def _find_layout(self, names: tuple[str, ...]) -> Layout:
        layout = Layout.of(names, self._settings)
        settings = self._settings
        if not (
            settings.grader in (ENVIRONMENT, GENERATED) or is_plugin(settings.environment or "")
        ):
            self._remarks.on_layout(layout, names)
        return layout


def _tags(cell: object) -> list[str]:
    listed = cell_structure(cell)
    tags = listed if isinstance(listed, list) else re.split("[,;]", cell_text(cell))
    return list(filter(None, map(cell_text, tags)))
