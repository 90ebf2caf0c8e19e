"""The settings of ingest: the sources of problems, and the limits on reading them."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from nightschool.config.answer_format import AnswerFormat
from nightschool.config.base import PluginName, Section
from nightschool.config.endpoint import ServedModel
from nightschool.config.environments import ANSWERED, EnvironmentName, EpisodeSettings
from nightschool.config.graders import CodeSettings, GraderName, SqlSettings
from nightschool.config.images import BoxSettings, ImageSettings
from nightschool.config.judge import JudgeSettings
from nightschool.config.labelling import Labelling

Role = Literal["split", "train", "dev", "gate", "test", "benchmark"]
Format = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet"]
Text = Annotated[str, Field(min_length=1)]

HUB = "hf://"
S3 = "s3://"
REASONING_GYM = "reasoning-gym://"
UNLABELLED = "unlabelled"
"""The role of an unlabelled source's rows in the ingested table. They go to train."""


_OF_ONE_GRADER = {
    "labels": "label",
    "show_labels": "label",
    "json_schema": "json",
    "ndcg_at": "ranking",
}


class Columns(Section):
    """Where a source's rows hold each part of a problem."""

    question: Text | None = None
    """The column that holds the question, as text or as chat messages."""
    answer: Text | None = None
    """The column that holds the final answer, or a solution that ends in one."""
    solution: str | None = None
    """The column that holds a worked solution. With the empty string, no solution is read."""
    choices: Text | list[Text] | None = None
    """The options of a multiple-choice question: one column that holds a list of them, or a list of
    columns that hold one each."""
    tags: str | None = None
    """The column that holds the row's tags, as a list or as text with commas between them. With the
    empty string, no tags are read."""
    entry_point: str | None = None
    """The column that names the function under test, which the `code` grader passes to tests that
    only define `check(candidate)`."""
    database: Text | None = None
    """The column that names the row's database for the `sql` grader, where `sql.database` is a
    folder."""
    system: str | None = None
    """The column that holds the row's own system message. With the empty string, none is read."""
    history: str | None = None
    """The column that holds earlier turns, as messages or as pairs of a question and its reply.
    With the empty string, none are read."""
    tools: str | None = None
    """The column that lists the functions that the conversation offers. With the empty string, none
    are read."""
    images: str | list[Text] | None = None
    """The column that holds the row's image or a list of them, or several such columns. With the
    empty string, none are read. See docs/images.md."""

    @field_validator("*", mode="before")
    @classmethod
    def _positions_as_names(cls, column: object) -> object:
        """The columns of a table without a header are named 1, 2 and so on."""
        if isinstance(column, list):
            return [str(each) if type(each) is int else each for each in column]
        return str(column) if type(column) is int else column


class Source(Section):
    path: Text
    """Where the problems are: a file, a folder, a glob, `s3://bucket/prefix`, `hf://owner/name` or
    `reasoning-gym://generator`. A relative path starts at the workspace."""
    name: Text | None = None
    """A name that makes all the files under `path` one source. With `null`, each file is a source
    named by its stem."""
    role: Role = "split"
    """The split that the source's problems go to. `split` divides them among train, dev, gate and
    test by a hash of the question. A `benchmark` is only evaluated."""
    unlabelled: bool = False
    """Whether the questions come without answers. Without a `teacher`, such problems go to train,
    where only `rl.majority_reward` and `rl.cluster_reward` can score their answers."""
    teacher: Labelling | None = None
    """A model that answers the questions of an unlabelled source, and whose agreed answers become
    the labels. See docs/tasks.md#a-teacher-labels-raw-inputs."""
    cap: Annotated[int, Field(gt=0, lt=2**63)] | None = None
    """The most problems that curation keeps from the source, which is each file unless `name` is
    set. With `null` there is no limit."""
    tags: list[Text] = Field(default=[])
    """Tags to give every problem of the source, beside those in its own row."""
    grader: GraderName = "math"
    """The grader that decides whether a response is right: `math`, `choice`, `exact`, `label`,
    `set`, `json`, `ranking`, `code`, `sql`, `judge`, your own as `path/to/file.py:function`, or
    `none` for demonstrations. Under `math`, rows of multiple choice go to `choice`. See
    docs/grading.md. Left out with an `environment` of yours, it is `environment`, which goes by the
    rewards alone."""
    environment: EnvironmentName | None = None
    """What the model plays, with each row as one task: your class as `path/to/file.py:Class`,
    `python`, `sql`, `user` or `gymnasium`. With `null`, each row is one question. See
    docs/environments.md."""
    episodes: EpisodeSettings = EpisodeSettings()
    """The limits and options of the `environment`."""
    answer_format: AnswerFormat | None = None
    """The form of this source's final answers, as in `prompt.answer`. With `null`, that one."""
    instruction: str | None = None
    """A line added to each question. With `null` there is none, unless `answer_format` differs
    from `prompt.answer`: then it asks for that form."""
    labels: Annotated[list[Text], Field(min_length=2)] | None = None
    """The closed set of the `label` grader. With `null`, every label that the sources hold."""
    show_labels: bool = False
    """Whether the `label` grader's labels are listed under each question."""
    json_schema: dict[str, JsonValue] | None = None
    """A JSON Schema that an answer to the `json` grader must meet to earn anything."""
    ndcg_at: Annotated[int, Field(gt=0)] | None = None
    """How many of the first items the `ranking` grader scores. With `null`, all of them."""
    images: ImageSettings = ImageSettings()
    """Where the rows' images may be read from."""
    code: CodeSettings = CodeSettings()
    """The settings of the `code` grader, which runs a Python program against tests. See
    docs/code-and-sql.md#code."""
    sql: SqlSettings = SqlSettings()
    """The settings of the `sql` grader, which runs a query on an SQLite database. See
    docs/code-and-sql.md#sql."""
    judge: JudgeSettings = JudgeSettings()
    """The settings of the `judge` grader, which asks a model for the verdict. See docs/judge.md."""
    columns: Columns = Columns()
    """The columns to read. Each value is a column's name, or a template such as `{Body}
    {Question}`. A part left `null` is looked for under its usual names. See
    docs/data.md#columns."""
    box: BoxSettings = BoxSettings()
    """The settings of the `box` grader."""
    header: bool = True
    """Whether a CSV file or a sheet has a header. Without one, `columns` names each column by its
    position, from 1."""
    transform: PluginName | None = None
    """Your function, as `path/to/file.py:function`, from a row as read to none, one or several
    rows. See docs/data.md#transform."""
    format: Format | None = None
    """The format of the source's files. With `null`, each file's ending decides. Once it is set,
    every file in a folder is read, whatever its ending."""
    encoding: Text | None = None
    """The encoding of the source's text files, by a name that Python knows, such as `cp1251`. With
    `null` it is detected. See docs/data.md#formats."""
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n ]$')] | None = None
    """The one character between the cells of a CSV or TSV file. With `null`, a comma, a semicolon,
    a tab or a bar is detected."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of the answers. With `null`, an ambiguous answer such as `3,5` is set
    aside."""
    first_choice: Literal[0, 1] | None = None
    """The number of the first option, where a multiple-choice answer gives the right option by its
    number. With `null` it is found from the file's answers, where they show it, and otherwise a
    number is taken as an option's text."""
    sheet: Text | None = None
    """The sheet to read from an Excel workbook. With `null`, every visible sheet that has problems
    is read."""
    config: Text | None = None
    """The configuration to read from an `hf://` data set. With `null`, its default one."""
    split: Text | None = None
    """The split to read from an `hf://` data set. With `null`, `train`. It is `role` that decides
    which of Nightschool's splits the problems go to."""
    revision: Text | None = None
    """The branch, tag or commit to read from an `hf://` data set. With `null`, `main`."""
    generator: dict[str, JsonValue] = {}
    """The options of a `reasoning-gym://` generator, such as `size` and `seed`."""

    @property
    def reads_any_column(self) -> bool:
        """Whether the user's code reads the rows, so that no column need have a known name."""
        return bool(self.transform) or self.grader == "environment"

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, encoding: str | None) -> str | None:
        try:
            b"text".decode(encoding or "utf-8", errors="ignore")
        except (LookupError, ValueError):
            raise ValueError(f"{encoding} is not a text encoding. Try one like cp1251") from None
        return encoding

    @model_validator(mode="before")
    @classmethod
    def _trains_if_unlabelled(cls, source: object) -> object:
        if isinstance(source, dict) and source.get("teacher"):
            source = {"unlabelled": True, **source}
        if isinstance(source, dict) and source.get("unlabelled") is True:
            return {"role": "train", **source}
        return source

    @model_validator(mode="before")
    @classmethod
    def _has_the_grader_that_it_implies(cls, source: object) -> object:
        if not isinstance(source, dict):
            return source
        name = source.get("environment")
        if name and (name == "sql" or name not in ANSWERED):
            return {"grader": "sql" if name == "sql" else "environment", **source}
        is_generated = str(source.get("path")).startswith(REASONING_GYM)
        return {"grader": "reasoning_gym", **source} if is_generated else source

    @model_validator(mode="after")
    def _suits_its_environment(self) -> Self:
        name, episodes = self.environment, self.episodes
        if not name:
            if self.grader == "environment" or episodes != EpisodeSettings():
                raise ValueError("there is no environment to play. Name one in `environment`")
            return self
        if self.unlabelled or self.grader == "none":
            raise ValueError("an episode needs a score. Leave out unlabelled, teacher and `none`")
        needed = {"sql": "sql", "gymnasium": "environment"}.get(name, self.grader)
        if self.grader != needed or (name in ANSWERED and self.grader == "environment"):
            raise ValueError(f"the {name} environment cannot be scored by `grader: {self.grader}`")
        if (name == "user") != bool(episodes.user):
            raise ValueError("`environment: user` and episodes.user.model go together")
        if name != "python" and episodes.python != EpisodeSettings().python:
            raise ValueError("episodes.python has no effect without `environment: python`")
        if name == "gymnasium" and not isinstance(episodes.options.get("id"), str):
            raise ValueError("name gymnasium's environment in episodes.options.id")
        if name in ANSWERED and episodes.options:
            raise ValueError(f"the {name} environment takes no episodes.options")
        return self

    @model_validator(mode="after")
    def _needs_no_answers_if_unlabelled(self) -> Self:
        if self.teacher and not self.unlabelled:
            raise ValueError("a teacher labels an unlabelled source. Leave out one of the two")
        if self.unlabelled and not self.teacher and self.role != "train":
            raise ValueError(
                f"an unlabelled source has no answers to score, so its role cannot be {self.role}. "
                "Leave the role out, or give the source a teacher"
            )
        if self.unlabelled and (self.columns.answer or self.columns.solution):
            raise ValueError(
                "an unlabelled source reads no answer or solution. "
                "Leave out those columns, or unlabelled"
            )
        return self

    @model_validator(mode="after")
    def _suits_its_grader(self) -> Self:
        for name in ("code", "sql", "judge"):
            if self.grader != name and getattr(self, name).model_dump(exclude_defaults=True):
                raise ValueError(f"the {name} settings have no effect without `grader: {name}`")
        for name, grader in _OF_ONE_GRADER.items():
            if self.grader != grader and getattr(self, name):
                raise ValueError(f"{name} has no effect without `grader: {grader}`")
        if self.grader != "box" and self.box != BoxSettings():
            raise ValueError("box has no effect without `grader: box`")
        if self.grader == "none" and self.unlabelled and not self.teacher:
            raise ValueError(
                "a demonstration needs a reply. Give a teacher, or leave out unlabelled"
            )
        if self.grader == "code" and self.unlabelled:
            raise ValueError("without tests, programs cannot be compared. Leave out unlabelled")
        if self.grader == "judge" and self.unlabelled:
            raise ValueError("for questions without answers, give judge.criteria and no unlabelled")
        return self

    @model_validator(mode="after")
    def _suits_its_path(self) -> Self:
        if "\0" in self.path:
            raise ValueError("a path cannot hold a null character")
        is_generated = self.path.startswith(REASONING_GYM)
        if not is_generated and (self.generator or self.grader == "reasoning_gym"):
            raise ValueError(
                f"generator and the reasoning_gym grader are for {REASONING_GYM} paths"
            )
        if "://" in self.path and not (is_generated or self.path.startswith((HUB, S3))):
            raise ValueError(f"only {S3} and {HUB} addresses are read. Download {self.path} first")
        if not self.path.startswith(HUB) and (self.config or self.split or self.revision):
            raise ValueError(
                f"config, split and revision are for {HUB} data sets. "
                f"To choose the split that {self.path} goes to, set role"
            )
        return self


class Limits(Section):
    row_characters: int = Field(default=1_000_000, ge=100, le=100_000_000)
    """The most characters in one row. A longer row is set aside."""
    nesting: int = Field(default=32, ge=4, le=200)
    """The most levels of lists and objects in one JSON row. A deeper row is set aside."""
    unpacked_megabytes: int = Field(default=8_000, gt=0)
    """The most megabytes that a gzip, xlsx or Parquet file may unpack to. A larger one is
    refused."""
    packing_ratio: int = Field(default=250, gt=0)
    """How many times its own size a gzip or xlsx file may unpack to. One that grows more, and
    beyond 16 MB, is refused."""
    image_megabytes: float = Field(default=50.0, gt=0)
    """The most megabytes in an image's file. A row with a larger one is set aside."""
    image_megapixels: float = Field(default=64.0, gt=0, le=170)
    """The most megapixels in an image, which is known before it is decoded. A row with a larger one
    is set aside."""


def _spelled_out(source: object) -> object:
    return {"path": source} if isinstance(source, str) else source


def _listed(sources: object) -> object:
    return [sources] if isinstance(sources, str | dict) else sources


class DataSettings(Section):
    sources: Annotated[
        list[Annotated[Source, BeforeValidator(_spelled_out)]],
        Field(min_length=1),
        BeforeValidator(_listed),
    ] = Field(default=[Source(path="data/raw")])
    """The sources of problems. Each entry is a path, or a section with a `path` and that source's
    settings."""
    max_set_aside: float = Field(default=0.05, ge=0, le=1)
    """The greatest share of all the rows read that may be set aside as unusable. Beyond it, the run
    stops."""
    limits: Limits = Limits()
    """Size limits, by which a damaged file is refused before it uses up memory or time."""

    @field_validator("sources")
    @classmethod
    def _have_their_own_names(cls, sources: list[Source]) -> list[Source]:
        for name, uses in Counter(source.name for source in sources if source.name).items():
            if uses > 1:
                raise ValueError(f"{uses} sources are named {name}. Give each its own name")
        return sources

    @field_validator("sources")
    @classmethod
    def _have_their_judges(cls, sources: list[Source]) -> list[Source]:
        """Checked here and not in `Source`, since `check` can read a source that has no judge."""
        for source in sources:
            if source.grader == "judge" and source.judge.model is None:
                raise ValueError(f"{source.path} has no judge. Name one in its judge.model")
        return sources

    def teachers(self) -> list[str | ServedModel]:
        return [source.teacher.model for source in self.sources if source.teacher]

    def users(self) -> list[str | ServedModel]:
        return [source.episodes.user.model for source in self.sources if source.episodes.user]

    def judges(self) -> list[str | ServedModel]:
        return [source.judge.model for source in self.sources if source.judge.model]
