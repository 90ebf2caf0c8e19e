"""Looking at the user's files: which grader suits them, and what they hold."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nightschool.config.answer_format import BOXED, PLAIN
from nightschool.core.errors import InputError
from nightschool.core.text import excerpt
from nightschool.data.formats.columns import key
from nightschool.grading.graders import Graders, grader_class
from nightschool.rollouts.rejection_sampling import own_response
from nightschool.types.problem import DEMONSTRATIONS, Problem

from .databases import database_in, query_column
from .reading import Read, Reader
from .tasks import MATH, TASKS, Problems, Task, only_describe, share, task_named

SourceValues = Mapping[str, Any]


@dataclass(frozen=True)
class Survey:
    task: Task
    source: SourceValues
    """The settings that every source shares, with paths as they are outside the workspace."""
    form: str
    """The answer's form."""
    read: Read
    targets: list[str]
    """The replies that SFT would learn from the sample, or none if most problems have none."""

    @property
    def sample(self) -> list[Problem]:
        return self.read.samples["split"]


def survey(reader: Reader, given: SourceValues) -> Survey:
    """Choose how to read the files. `given` holds the source's settings that the user has named."""
    task, source = _choose_task(reader, given)
    is_worked = share(problem.solution for problem in reader.first_problems(source)) >= 0.5
    form = source.get("answer_format") or (PLAIN if task.answers_alone and not is_worked else BOXED)
    if not is_worked and (column := _queries(reader, source)):
        # A query is trained on only where the settings name it as the solution.
        source = {**source, "columns": {"solution": column, **source.get("columns", {})}}

    read = reader.whole({**source, "answer_format": form})
    _refuse_one_answer(reader, read)
    with Graders(Path.cwd()) as graders:
        targets = [own_response(problem, graders) for problem in read.samples["split"]]
    found = list(filter(None, targets)) if share(targets) >= 0.5 else []
    return Survey(task, source, form, read, found)


def _choose_task(reader: Reader, given: SourceValues) -> tuple[Task, SourceValues]:
    if "grader" in given:
        task = replace(task_named(given["grader"]), evidence=Task.evidence)
        return task, _with_grader(task, reader, given)
    for task in TASKS:
        source = _with_grader(task, reader, given)
        problems = reader.first_problems(source)
        if problems and task.fits(problems) and not _is_ruled_out(task, reader, source, problems):
            _refuse_conflicts(reader, source, problems)
            return task, source
        if not problems and (column := _queries(reader, source)):
            raise InputError(
                f"The column {excerpt(column)} holds SQL, and no database beside "
                f"{reader.first_file} serves it. Name an SQLite file, or a folder of them, with "
                "--with sql.database=PATH. To learn the queries without running them, give "
                "--with grader=none --with columns.answer=NAME."
            )
    raise _cannot_tell(reader, given)


def _with_grader(task: Task, reader: Reader, given: SourceValues) -> SourceValues:
    source = {"grader": task.grader, **given}
    needs_database = grader_class(task.grader).needs_database
    if needs_database and (database := database_in(reader.first_file.parent)):
        source["sql"] = {"database": str(database), **source.get("sql", {})}
    return source


def _is_ruled_out(task: Task, reader: Reader, source: SourceValues, problems: Problems) -> bool:
    """Whether other columns show that these answers are not what is to be learnt."""
    columns = {key(name) for row in reader.first_cells(source) for name in row}
    if not grader_class(task.grader).needs_labels:
        return key(task.unless_column) in columns if task.unless_column else False
    replies = {**source, "grader": DEMONSTRATIONS}
    is_named = "answer" in source.get("columns", {})
    if is_named or not only_describe(problems, reader.first_problems(replies)):
        return False
    if "label" in columns:
        raise InputError(
            f"{reader.first_file} has both replies and labels, which may say that a reply is bad. "
            "To learn the replies, give --with grader=none. To learn the labels, give --with "
            "grader=label, and name all that they judge in --with 'columns.question={A} {B}'."
        )
    return True


def _refuse_conflicts(reader: Reader, source: SourceValues, problems: Problems) -> None:
    """Rows that ask the same and are answered differently lack a part of their question."""
    answers = Counter(name for name, _ in {(each.id, each.answer) for each in problems})
    is_checked = not problems[0].is_demonstration
    if share(answers[each.id] > 1 for each in problems) > 0.5 and (is_checked or len(answers) == 1):
        raise InputError(
            f"Most questions in {reader.first_file} recur with different answers, so a column may "
            f"be missing from them. Its columns are {_columns(reader, source)}. Name those of the "
            "question, as in --with 'columns.question={A} {B}'. If the questions are whole, give "
            f"--with grader={source['grader']}."
        )


def _columns(reader: Reader, source: SourceValues) -> str:
    return excerpt(", ".join(reader.first_cells(source)[0]))


def _queries(reader: Reader, source: SourceValues) -> str | None:
    """The column of queries, if the source's grader runs them."""
    runs_queries = grader_class(source["grader"]).needs_database
    return query_column(reader.first_cells(source)) if runs_queries else None


def _cannot_tell(reader: Reader, given: SourceValues) -> InputError:
    """Why no grader fits. Where ingest would refuse the files, its own error is raised."""
    file, inputs = reader.first_file, {**given, "unlabelled": True}
    readable = [t.grader for t in TASKS if reader.first_problems({**given, "grader": t.grader})]
    if not readable and reader.first_problems(inputs):
        columns = _columns(reader, inputs)
        return InputError(
            f"{file} has questions, and no answers that init can find. Its columns are {columns}. "
            "Name the answers with --with columns.answer=NAME.\nIf there are none, a teacher model "
            "can write them. Make a workspace from some rows that you have answered, and add this "
            "file to its data.sources with the same grader and `teacher: {model: NAME}`. See "
            "docs/tasks.md#a-teacher-labels-raw-inputs."
        )
    reader.whole({**given, "grader": MATH.grader})
    return InputError(
        f"The answers in {file} do not show how to grade them. Name the grader with --with "
        f"grader=NAME. The rows can be read for {', '.join(readable)}: see docs/grading.md."
    )


def _refuse_one_answer(reader: Reader, read: Read) -> None:
    """A published test set often has a placeholder, such as -1, for each hidden answer."""
    for group in reader.groups:
        answers = {problem.answer for problem in read.samples[group.role]}
        if len(answers) == 1 and read.counts[group.role] >= 20:
            raise InputError(
                f"Every answer in {excerpt(', '.join(group.files))} is {excerpt(answers.pop(), 40)}"
                ", so the real ones are hidden or in another column. Leave that data out, or name "
                "the column with --with columns.answer=NAME."
            )
