import io
import tempfile
from dataclasses import dataclass
from pathlib import Path

import openpyxl
import pytest

from nightschool.config.stages.data import DataSettings
from nightschool.data.ingest.read import Kept, SetAside
from nightschool.data.ingest.summary import IngestSummary
from nightschool.data.sources.catalogue import catalogue
from nightschool.types.problem import Problem


@dataclass
class Result:
    outcomes: list[Kept | SetAside]
    notes: str

    @property
    def problems(self) -> list[Problem]:
        return [outcome.problem for outcome in self.outcomes if isinstance(outcome, Kept)]

    @property
    def pairs(self):
        return [(problem.question, problem.answer) for problem in self.problems]

    @property
    def answers(self):
        return [problem.answer for problem in self.problems]

    @property
    def set_aside(self):
        return [(row.line, row.reason) for row in self.outcomes if isinstance(row, SetAside)]


@pytest.fixture(scope="session")
def read_sources():
    def read_sources(root, *sources, limits=None):
        data = DataSettings.model_validate({"sources": list(sources), "limits": limits or {}})
        summary = IngestSummary(data)
        outcomes = [row for origin in catalogue(root, data.sources) for row in summary.read(origin)]
        return Result(outcomes, "\n".join(summary.notes()))

    return read_sources


@pytest.fixture(scope="session")
def read(read_sources):
    """Save text or bytes under a name, and read it as a source with the given settings."""

    def read(name, content, limits=None, **settings):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
            return read_sources(Path(folder), {"path": name, **settings}, limits=limits)

    return read


@pytest.fixture(scope="session")
def xlsx():
    """A workbook's bytes, from each sheet's rows. A cell may be a (value, format) pair."""

    def xlsx(hidden=(), **sheets):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            sheet.sheet_state = "hidden" if title in hidden else "visible"
            for line, row in enumerate(rows, 1):
                for place, cell in enumerate(row, 1):
                    value, style = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.cell(line, place, value).number_format = style
        workbook.save(file := io.BytesIO())
        return file.getvalue()

    return xlsx
