"""The graders' names, and the settings of those that run a model's code."""

from typing import Annotated

from pydantic import AfterValidator, Field

from nightschool.config.base import Section, is_plugin

BUILT_IN = ("math", "choice", "exact", "code", "sql", "judge")
CHOICES = f"one of: {', '.join(BUILT_IN)}, or a function of yours, as in plugins/mine.py:grade"


def _known(name: str) -> str:
    name = name.removeprefix("./")
    if name not in BUILT_IN and not is_plugin(name):
        raise ValueError(f"there is no grader named {name!r}. Use {CHOICES}")
    return name


GraderName = Annotated[str, AfterValidator(_known)]


class Sandbox(Section):
    """What one run of a program is allowed."""

    seconds: float = Field(default=5.0, ge=0.1, le=3600)
    """Time spent computing or asleep. Waiting for a processor is free."""
    megabytes: int = Field(default=1024, ge=64, le=2**20)
    """Its address space."""
    output_kilobytes: int = Field(default=1024, gt=0, le=2**20)
    """What it may print."""
    unsafe_no_sandbox: bool = False
    """Run programs as the user, with all the user's files and network."""


class CodeSettings(Sandbox):
    instruction: str = "Answer with the whole Python code in one code block."
    """Added to each question. The empty string adds nothing."""


class Queries(Section):
    """What one query is allowed, and what a wrong one can earn."""

    seconds: float = Field(default=5.0, gt=0, le=120)
    """Processor time."""
    megabytes: int = Field(default=512, ge=16, le=2**20)
    partial: float = Field(default=0.3, ge=0, lt=1)
    """The score of a wrong query that runs and names just the right tables and columns."""


class SqlSettings(Queries):
    database: str | None = Field(default=None, pattern=r"^[^\x00]+$")
    """An SQLite file, or a folder of them from which each row names one."""
    show_schema: bool = True
    """Whether the database's CREATE statements are put before each question."""
    instruction: str = "Answer with one SQLite query in a code block."
    """Added to each question. The empty string adds nothing."""
