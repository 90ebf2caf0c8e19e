"""The graders' names, and the settings of the `code` and `sql` graders."""

from typing import Annotated

from pydantic import AfterValidator, Field

from nightschool.config.base import Section, is_plugin

BUILT_IN = (
    *("math", "choice", "exact", "label", "set", "json", "ranking", "box"),
    *("code", "sql", "judge", "none", "environment", "reasoning_gym"),
)
CHOICES = f"one of: {', '.join(BUILT_IN)}, or a function of yours, as in plugins/mine.py:grade"


def _known(name: str) -> str:
    name = name.removeprefix("./")
    if name not in BUILT_IN and not is_plugin(name):
        raise ValueError(f"there is no grader named {name!r}. Use {CHOICES}")
    return name


GraderName = Annotated[str, AfterValidator(_known)]


class Sandbox(Section):
    """The limits on one run of a Python program that a model wrote."""

    seconds: float = Field(default=5.0, ge=0.1, le=3600)
    """The seconds that one run of a program may spend computing or asleep. Time spent waiting for a
    processor does not count."""
    megabytes: int = Field(default=1024, ge=64, le=2**20)
    """The most address space that a program may take, in megabytes."""
    output_kilobytes: int = Field(default=1024, gt=0, le=2**20)
    """The most that a program may print, in kilobytes."""
    unsafe_no_sandbox: bool = False
    """Whether to run a model's programs without the sandbox: as you, with all your files and the
    network. See docs/code-and-sql.md#without-a-sandbox."""


class CodeSettings(Sandbox):
    instruction: str = "Answer with the whole Python code in one code block."
    """A line added to each question, to ask for a code block. The empty string adds nothing."""


class Queries(Section):
    """The limits on one SQL query, and the partial credit for a wrong one."""

    seconds: float = Field(default=5.0, gt=0, le=120)
    """The seconds of processor time that one query may take."""
    megabytes: int = Field(default=512, ge=16, le=2**20)
    """The most memory that one query may take, in megabytes."""
    partial: float = Field(default=0.3, ge=0, lt=1)
    """The most partial credit that a wrong query earns in RL, when it runs and names just the
    reference's tables and columns. 0 gives none."""


class SqlSettings(Queries):
    database: str | None = Field(default=None, pattern=r"^[^\x00]+$")
    """The SQLite file that queries run on, or a folder of such files of which each row names one.
    The `sql` grader needs it."""
    show_schema: bool = True
    """Whether the database's `CREATE` statements are put before each question."""
    instruction: str = "Answer with one SQLite query in a code block."
    """A line added to each question, to ask for a code block. The empty string adds nothing."""
