"""`nightschool check`: see what ingest would make of a file."""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from nightschool.config.base import is_plugin
from nightschool.config.graders import CHOICES
from nightschool.config.settings import read_settings
from nightschool.config.stages.data import DataSettings, Source
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.images import ImageStore
from nightschool.core.plugins import load_plugin
from nightschool.core.workspace import Workspace
from nightschool.data.sources.catalogue import as_configured, catalogue
from nightschool.data.sources.origin import Origin
from nightschool.types.problem import Problem

Option = str | None

ROWS_PER_REASON = 10

# JSON allows these in a string, but many programs would end the line there.
_RARE_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def check(
    context: typer.Context,
    file: Annotated[str, typer.Argument(help="A file, a folder, a glob, s3://... or hf://...")],
    question: Annotated[
        Option, typer.Option(help="The question's column, or a template: '{Body} {Question}'.")
    ] = None,
    answer: Annotated[Option, typer.Option(help="The answer's column or template.")] = None,
    solution: Annotated[Option, typer.Option(help="The solution's column or template.")] = None,
    choices: Annotated[
        list[str] | None, typer.Option(help="The column of the options. Repeat it for several.")
    ] = None,
    system: Annotated[Option, typer.Option(help="The system message's column, or ''.")] = None,
    history: Annotated[Option, typer.Option(help="The column of earlier turns, or ''.")] = None,
    tools: Annotated[Option, typer.Option(help="The column of the functions, or ''.")] = None,
    images_in: Annotated[
        Option, typer.Option("--images", help="The column of the images, or ''.")
    ] = None,
    grader: Annotated[Option, typer.Option(help=f"The grader, {CHOICES}.")] = None,
    transform: Annotated[
        Option, typer.Option(help="Your function from a row to rows: path/to/file.py:function.")
    ] = None,
    answer_format: Annotated[
        Option, typer.Option(help="The answer's form: boxed, plain, or as in 'Answer: {answer}'.")
    ] = None,
    instruction: Annotated[Option, typer.Option(help="A line to add to each question.")] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", help="For the label grader: one of its labels. Repeat it."),
    ] = None,
    show_labels: Annotated[
        bool, typer.Option("--show-labels", help="List the labels under each question.")
    ] = False,
    json_schema: Annotated[
        Path | None, typer.Option(help="For the json grader: a file that holds a JSON Schema.")
    ] = None,
    ndcg_at: Annotated[
        int | None, typer.Option(help="For the ranking grader: how many items are scored.")
    ] = None,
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
    no_header: Annotated[
        bool, typer.Option("--no-header", help="The table has none. Its columns are 1, 2, 3...")
    ] = False,
    sheet: Annotated[Option, typer.Option(help="The sheet of a workbook.")] = None,
    config: Annotated[Option, typer.Option(help="The config of a hub data set.")] = None,
    split: Annotated[Option, typer.Option(help="The split of a hub data set.")] = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every row set aside, and every file's warnings.")
    ] = False,
) -> None:
    """Read a file as ingest would, and print each problem as a line of JSON."""
    # Imported here, so that the other commands do not wait for Arrow.
    from nightschool.data.ingest.read import Kept
    from nightschool.data.ingest.summary import FILES_PER_NOTE, IngestSummary
    from nightschool.grading.graders import grader_class

    columns = _given(question=question, answer=answer, solution=solution, choices=choices or None)
    columns |= _given(system=system, history=history, tools=tools, images=images_in)
    implied = {
        "sql": database,
        "judge": rubric,
        "label": labels or show_labels,
        "json": json_schema,
        "ranking": ndcg_at,
    }
    options = _given(
        grader=grader or next((name for name, option in implied.items() if option), None),
        transform=transform,
        answer_format=answer_format,
        instruction=instruction,
        labels=labels or None,
        show_labels=show_labels or None,
        json_schema=json_schema and _schema(json_schema),
        ndcg_at=ndcg_at,
        header=False if no_header else None,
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
    images = ImageStore(Path(context.with_resource(TemporaryDirectory())))
    origins, data = catalogue(Path.cwd(), [asked], images), DataSettings()
    others: list[Origin] = []
    if workspace := _workspace():
        data = read_settings(workspace.params).data
        origins = as_configured(origins, workspace.root, data.sources)
        origins = [replace(origin, root=workspace.root, images=images) for origin in origins]
        if any(grader_class(origin.settings.grader).needs_labels for origin in origins):
            others = _label_files(workspace, data, origins)
    for root, name in {(origin.root, origin.settings.grader) for origin in origins}:
        if is_plugin(name):
            load_plugin(root, name)

    summary = IngestSummary(data, [*origins, *others])
    for origin in origins:
        for outcome in summary.read(origin):
            if isinstance(outcome, Kept):
                typer.echo(_json_line(outcome.problem))
            elif show_all or summary.total.reasons[outcome.reason] <= ROWS_PER_REASON:
                typer.echo(f"set aside: {outcome}", err=True)
    if not show_all and max(summary.total.reasons.values(), default=0) > ROWS_PER_REASON:
        console.print("More rows were set aside. To list them, add --all.")
    for note in summary.notes(None if show_all else FILES_PER_NOTE):
        console.print(note)
    if any(images.folder.iterdir()):
        console.print("Rows with images are kept only if model.name is a vision-language model.")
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
        names = ["label" if name == "labels" else name for name in names]
        option = f"--{names[0].replace('_', '-')}: " if names and names[0] != "path" else ""
        raise InputError(f"{option}{fault['msg'].removeprefix('Value error, ')}.") from None


def _schema(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"--json-schema: {path} cannot be read as JSON: {error}.") from None


def _label_files(workspace: Workspace, data: DataSettings, asked: list[Origin]) -> list[Origin]:
    """The workspace's other files, whose labels share one set with those asked for."""
    paths = {origin.path.resolve() for origin in asked if origin.path}
    with suppress(InputError):  # A file can be checked while another source is missing.
        found = catalogue(workspace.root, data.sources, asked[0].images)
        return [each for each in found if not (each.path and each.path.resolve() in paths)]
    return []


def _workspace() -> Workspace | None:
    try:
        return Workspace.find()
    except InputError:
        return None


def _json_line(problem: Problem) -> bytes:
    """The problem as UTF-8 JSON. Accents are not escaped, so that a wrong encoding shows."""
    fields = {"id": problem.id, **asdict(problem)}
    del fields["history"], fields["followups"]
    if not problem.images:
        del fields["images"]
    if len(problem.messages) > 1:
        fields["messages"] = [message.as_record() for message in problem.messages]
    text = json.dumps(fields, ensure_ascii=False)
    return text.translate(_RARE_LINE_BREAKS).encode()
