"""Checking that the user's preference pairs and labelled responses hold no held-out question.

This is not part of the stage that reads them, which would then depend on the gate and test splits.
"""

from collections.abc import Iterable, Sequence

from nightschool.core.errors import InputError
from nightschool.core.text import excerpt
from nightschool.core.workspace import Workspace
from nightschool.data.curation.conversations import turns_key
from nightschool.data.tables import read_problems
from nightschool.types.message import Message
from nightschool.types.problem import OWN_WORDS, Problem, normalise


def check_not_held_out(
    workspace: Workspace, path: str, prompts: Iterable[Sequence[Message]], rows: str
) -> None:
    """`prompts` are those of the file at `path`, and `rows` is what its rows are called."""
    asked = {(turns_key(each[:-1]), normalise(each[-1].content)) for each in prompts}
    for split in ("test", "benchmark", "gate", "dev"):
        problems = read_problems(workspace.split(split))
        if leaked := [each.question for each in problems if asked & _wordings(each)]:
            raise InputError(
                f"{path} has {rows} for {len(leaked)} of the {split} problems, such as "
                f"`{excerpt(leaked[0])}`. Training on them would inflate the scores. Remove those "
                f"{rows}: {workspace.split(split).relative_to(workspace.root)} lists the problems."
            )


def _wordings(problem: Problem) -> set[tuple[int, str]]:
    """The earlier turns and the question, with and without the text that its source added."""
    start, end = problem.extra.get(OWN_WORDS) or (0, None)
    wordings = problem.question, problem.question[start:end]
    return {(turns_key(problem.history), normalise(each)) for each in wordings}
