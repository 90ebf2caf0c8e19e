"""What the tests of training a scorer share."""

from nightschool.models.scorer_format import ScorerDescription, ScorerFormat
from nightschool.training.scorer.rows import ScorerRows
from nightschool.types.steps import LabelledGroup, LabelledResponse, split_steps


def form_of(chat, settings):
    return ScorerFormat(chat, ScorerDescription(system="", **dict(settings) | {"separator": " "}))


def groups_of(problems):
    """Each solution, and a wrong copy of it whose second step has an `x` for its `=`."""
    for problem in problems:
        first, second, box = steps = tuple(split_steps(problem.solution, " "))
        wrong = LabelledResponse((first, second.replace("=", "x"), box), (True, False, False))
        yield LabelledGroup(problem.messages, (LabelledResponse(steps, (True,) * 3), wrong))


def rows_of(chat, problems, settings):
    return ScorerRows.of(groups_of(problems), form_of(chat, settings), settings)
