"""Where the problems come from, and how they are deduplicated and split."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from nightschool.config.base import Section
from nightschool.config.endpoint import ServedModel
from nightschool.config.graders import CodeSettings, GraderName, SqlSettings
from nightschool.config.judge import JudgeSettings

Role = Literal["split", "train", "dev", "gate", "test", "benchmark"]
Format = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet"]
Text = Annotated[str, Field(min_length=1)]

HUB = "hf://"
S3 = "s3://"
UNLABELLED = "unlabelled"
"""The role of an unlabelled source's rows in the ingested table. They go to train."""


class Columns(Section):
    """Each is a column's name, or a template such as `{Body} {Question}`."""

    question: Text | None = None
    """The question, as text or as chat messages."""
    answer: Text | None = None
    """The final answer, or a solution that ends in one."""
    solution: str | None = None
    """A worked solution. The empty string reads none."""
    choices: Text | list[Text] | None = None
    """One column that holds a list of options, or one column for each option."""
    tags: str | None = None
    """A list of tags, or text that has commas between them. The empty string reads none."""
    entry_point: str | None = None
    """For the code grader: the function to hand to tests that only define `check(candidate)`."""
    database: Text | None = None
    """For the sql grader: the name of the row's database, where sql.database is a folder."""


class Source(Section):
    path: Text
    """A file, a folder, a glob, `s3://bucket/prefix` or `hf://owner/name`."""
    name: Text | None = None
    """Makes all the files under `path` one source. Otherwise each is named by its stem."""
    role: Role = "split"
    """The split that the problems go to. `split` shares them out by hash."""
    unlabelled: bool = False
    """The questions have no answers. They go to train, for rewards that need none."""
    cap: Annotated[int, Field(gt=0, lt=2**63)] | None = None
    """The most problems that curation keeps from the source."""
    tags: list[Text] = Field(default=[])
    """Given to every problem, beside those in its own row."""
    grader: GraderName = "math"
    """How a response is compared with the answer."""
    code: CodeSettings = CodeSettings()
    """For the code grader."""
    sql: SqlSettings = SqlSettings()
    """For the sql grader."""
    judge: JudgeSettings = JudgeSettings()
    """For the judge grader."""
    columns: Columns = Columns()
    """Which columns to read, where their names are not the usual ones."""
    format: Format | None = None
    """The files' format, where their names do not tell it."""
    encoding: Text | None = None
    """The encoding of text files, where it is not UTF-8, UTF-16, UTF-32 or Windows-1252."""
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n ]$')] | None = None
    """What stands between cells, where it is not a comma, a semicolon, a tab or a bar."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of the answers. Without it, an answer such as `3,5` is set aside."""
    first_choice: Literal[0, 1] | None = None
    """The number of the first option, where answers give the right option by its number."""
    sheet: Text | None = None
    """The sheet of a workbook. Otherwise every visible sheet that has problems is read."""
    config: Text | None = None
    """The configuration of a hub data set."""
    split: Text | None = None
    """The split of a hub data set, `train` unless given."""
    revision: Text | None = None
    """The branch, tag or commit of a hub data set."""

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
        if isinstance(source, dict) and source.get("unlabelled") is True:
            return {"role": "train", **source}
        return source

    @model_validator(mode="after")
    def _needs_no_answers_if_unlabelled(self) -> Self:
        if self.unlabelled and self.role != "train":
            raise ValueError(
                f"an unlabelled source has no answers to score, so its role cannot be {self.role}. "
                "Leave the role out, or set it to train"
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
        if self.grader == "code" and self.unlabelled:
            raise ValueError("without tests, programs cannot be compared. Leave out unlabelled")
        if self.grader == "judge" and self.unlabelled:
            raise ValueError("for questions without answers, give judge.criteria and no unlabelled")
        return self

    @model_validator(mode="after")
    def _suits_its_path(self) -> Self:
        if "\0" in self.path:
            raise ValueError("a path cannot hold a null character")
        if "://" in self.path and not self.path.startswith((HUB, S3)):
            raise ValueError(f"only {S3} and {HUB} addresses are read. Download {self.path} first")
        if not self.path.startswith(HUB) and (self.config or self.split or self.revision):
            raise ValueError(
                f"config, split and revision are for {HUB} data sets. "
                f"To choose the split that {self.path} goes to, set role"
            )
        return self


class Limits(Section):
    row_characters: int = Field(default=1_000_000, ge=100, le=100_000_000)
    """A longer row is set aside."""
    nesting: int = Field(default=32, ge=4, le=200)
    """A row with more levels of lists and objects is set aside."""
    unpacked_megabytes: int = Field(default=8_000, gt=0)
    """A compressed file that unpacks to more is refused."""
    packing_ratio: int = Field(default=250, gt=0)
    """A gzip or xlsx file that grows more times than this, and beyond 16 MB, is refused."""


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
    """Each is a path, or a mapping with a path and its settings."""
    max_set_aside: float = Field(default=0.05, ge=0, le=1)
    """The run stops when a greater share of all the rows read is set aside."""
    limits: Limits = Limits()
    """Bounds that turn a damaged file into a quick refusal."""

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
        """Not asked of a source alone, since `check` can read one without a model."""
        for source in sources:
            if source.grader == "judge" and source.judge.model is None:
                raise ValueError(f"{source.path} has no judge. Name one in its judge.model")
        return sources

    def judges(self) -> list[str | ServedModel]:
        return [source.judge.model for source in self.sources if source.judge.model]


class Splits(Section):
    """The shares of a source whose role is `split`. Train gets the rest."""

    dev: float = Field(default=0.05, ge=0, le=1)
    """The share on which stages make their choices."""

    gate: float = Field(default=0.05, ge=0, le=1)
    """The share that no stage sees, kept for deciding on a release."""

    test: float = Field(default=0.1, ge=0, le=1)
    """The share that is only reported."""

    @model_validator(mode="after")
    def _fit_in_the_whole(self) -> Self:
        total = round(self.dev + self.gate + self.test, 9)
        if total > 1:
            raise ValueError(f"dev, gate and test add up to {total:g}, and may add up to 1 at most")
        return self


class CurateSettings(Section):
    splits: Splits = Splits()
    """How a source whose role is `split` is divided."""

    near_duplicates: bool = True
    """Whether to drop reworded copies too. Exact copies are always dropped."""

    similarity: float = Field(default=0.6, ge=0.5, le=1)
    """How alike in wording two problems with the same numbers and answer must be to be copies."""
