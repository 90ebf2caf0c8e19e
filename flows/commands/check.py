"""`nightschool check`: see what ingest would make of a file."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from nightschool.config.base import is_plugin
from nightschool.config.data import DataSettings, Source
from nightschool.config.graders import CHOICES
from nightschool.config.settings import read_settings
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.plugins import load_plugin
from nightschool.core.workspace import Workspace
from nightschool.data.sources.catalogue import as_configured, catalogue
from nightschool.types.problem import Problem

Option = str | None

# JSON allows these in a string, but many programs would end the line there.
_RARE_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def check(
    file: Annotated[str, typer.Argument(help="A file, a folder, a glob, s3://... or hf://...")],
    question: Annotated[
        Option, typer.Option(help="The question's column, or a template: '{Body} {Question}'.")
    ] = None,
    answer: Annotated[Option, typer.Option(help="The answer's column or template.")] = None,
    solution: Annotated[Option, typer.Option(help="The solution's column or template.")] = None,
    choices: Annotated[
        list[str] | None, typer.Option(help="The column of the options. Repeat it for several.")
    ] = None,
    grader: Annotated[Option, typer.Option(help=f"The grader, {CHOICES}.")] = None,
    rubric: Annotated[
        bool, typer.Option("--rubric", help="For the judge: rows have criteria, and no reference.")
    ] = False,
    database: Annotated[
        Path | None, typer.Option(help="For the sql grader: an SQLite file, or a folder of them.")
    ] = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="The questions have no answers.")
    ] = False,
    decimal: Annotated[Option, typer.Option(help="The decimal mark: point or comma.")] = None,
    first_choice: Annotated[
        int | None, typer.Option(help="The number of the first option: 0 or 1.")
    ] = None,
    encoding: Annotated[Option, typer.Option(help="Such as cp1251.")] = None,
    delimiter: Annotated[Option, typer.Option(help="What stands between cells.")] = None,
    sheet: Annotated[Option, typer.Option(help="The sheet of a workbook.")] = None,
    config: Annotated[Option, typer.Option(help="The config of a hub data set.")] = None,
    split: Annotated[Option, typer.Option(help="The split of a hub data set.")] = None,
) -> None:
    """Read a file as ingest would, and print each problem as a line of JSON."""
    # Imported here, so that the other commands do not wait for Arrow.
    from nightschool.data.ingest.read import Kept
    from nightschool.data.ingest.summary import IngestSummary

    columns = _given(question=question, answer=answer, solution=solution, choices=choices or None)
    options = _given(
        grader=grader or (database and "sql") or ("judge" if rubric else None),
        judge={"against": "rubric"} if rubric else None,
        sql=database and {"database": str(database.absolute())},
        unlabelled=unlabelled or None,
        decimal=decimal,
        first_choice=first_choice,
        encoding=encoding,
        delimiter=delimiter,
        sheet=sheet,
        config=config,
        split=split,
    )
    asked = _source({"path": file, "columns": columns, **options})
    origins, data = catalogue(Path.cwd(), [asked]), DataSettings()
    if workspace := _workspace():
        data = read_settings(workspace.params).data
        origins = as_configured(origins, workspace.root, data.sources)
        origins = [replace(origin, root=workspace.root) for origin in origins]
    for root, name in {(origin.root, origin.settings.grader) for origin in origins}:
        if is_plugin(name):
            load_plugin(root, name)

    summary = IngestSummary(data)
    for origin in origins:
        for outcome in summary.read(origin):
            if isinstance(outcome, Kept):
                typer.echo(_json_line(outcome.problem))
            else:
                typer.echo(f"set aside: {outcome}", err=True)
    for note in summary.notes():
        console.print(note)
    if objection := summary.objection():
        raise InputError(objection)
    for line in (*summary.total.explanation(with_rows=False), str(summary.total)):
        console.print(line)


def _given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def _source(values: dict[str, Any]) -> Source:
    try:
        return Source.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        names = [part for part in fault["loc"] if isinstance(part, str) and part != "columns"]
        option = f"--{names[0].replace('_', '-')}: " if names and names[0] != "path" else ""
        raise InputError(f"{option}{fault['msg'].removeprefix('Value error, ')}.") from None


def _workspace() -> Workspace | None:
    try:
        return Workspace.find()
    except InputError:
        return None


def _json_line(problem: Problem) -> bytes:
    """The problem as UTF-8 JSON. Accents are not escaped, so that a wrong encoding shows."""
    fields = {"id": problem.id, **asdict(problem)}
    if not problem.history:
        del fields["history"]
    text = json.dumps(fields, ensure_ascii=False)
    return text.translate(_RARE_LINE_BREAKS).encode()
