"""Checking that the user's preference pairs hold no held-out question.

This is not part of the prefer stage, which would then depend on the gate and test splits.
"""

from nightschool.core.errors import InputError
from nightschool.core.text import excerpt
from nightschool.core.workspace import Workspace
from nightschool.data.curation.conversations import turns_key
from nightschool.data.ingest.preferences import read_preferences
from nightschool.data.tables import read_problems
from nightschool.types.problem import OWN_WORDS, Problem, normalise


def check_not_held_out(workspace: Workspace, pairs: str) -> None:
    asked = {
        (turns_key(pair.history), normalise(pair.question))
        for pair in read_preferences(workspace.root, pairs)
    }
    for split in ("test", "benchmark", "gate", "dev"):
        problems = read_problems(workspace.split(split))
        if leaked := [each.question for each in problems if asked & _wordings(each)]:
            raise InputError(
                f"{pairs} has pairs for {len(leaked)} of the {split} problems, such as "
                f"`{excerpt(leaked[0])}`. Training on them would inflate the scores. Remove those "
                f"pairs: {workspace.split(split).relative_to(workspace.root)} lists the problems."
            )


def _wordings(problem: Problem) -> set[tuple[int, str]]:
    """The earlier turns and the question, with and without the text that its source added."""
    start, end = problem.extra.get(OWN_WORDS) or (0, None)
    wordings = problem.question, problem.question[start:end]
    return {(turns_key(problem.history), normalise(each)) for each in wordings}
