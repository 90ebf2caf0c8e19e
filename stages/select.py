"""Measure how often the model that RL starts from solves each problem, and route it by that."""

from collections.abc import Iterator, Sequence

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import SelectSettings
from nightschool.core.hashing import file_hash, unit_interval
from nightschool.core.spool import Spool
from nightschool.core.workspace import Workspace
from nightschool.data.difficulty import pass_rates_table
from nightschool.data.tables import stream_problems
from nightschool.data.training_set import TrainingSet
from nightschool.models.warm_start import Start
from nightschool.rollouts.pass_rates import Counts, PassRates, count_verdicts
from nightschool.types.problem import Problem
from nightschool.types.trajectory import Trajectory
from nightschool.types.verdict import Verdict

LEAST_IN_A_WARM_START = 16
"""Old problems make up this many, since RL fills its steps with them when few are new."""

_CUT_OFF = Verdict(0.0, None, "it was cut off")


def run(
    workspace: Workspace,
    select: SelectSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
    start: Start | None = None,
) -> None:
    train = stream_problems(workspace.split("train"))
    every = Spool(workspace.scratch(), (each for each in train if not each.is_demonstration))
    chosen = TrainingSet.of(workspace, start)
    usable = Spool(workspace.scratch(), chosen.among(every, LEAST_IN_A_WARM_START))
    problems = Spool(workspace.scratch(), _at_most(select.problems, usable))

    rates = PassRates(workspace, "select", select)
    if any(problem.labelled for problem in problems):
        rates.measure(problems, "prefer", prompt, seed, runtime, lenient=False, count=_as_in_rl)
    else:
        rates.add_unmeasured(problems)

    rates.save(left_out=len(every) - len(problems))
    workspace.select_hash.write_text(file_hash(pass_rates_table(workspace, "select")))


def _at_most(count: int | None, problems: Sequence[Problem]) -> Iterator[Problem]:
    """`count` of the labelled problems, by hash. The others cost no samples, and are all kept."""
    ranked = sorted((unit_interval("select", p.id), p.id) for p in problems if p.labelled)
    chosen = {problem_id for _, problem_id in ranked[:count]}
    return (each for each in problems if each.id in chosen or not each.labelled)


def _as_in_rl(group: Sequence[Trajectory]) -> Counts:
    """A sample that was cut off is wrong, whatever its text says."""
    graded = [each.with_verdict(_CUT_OFF) if each.is_void else each for each in group]
    verdicts = (each.verdict for each in graded)
    partial = {each.score for each in verdicts if not (each.failed or each.correct)}
    return count_verdicts(graded) | {"partial_scores_differ": int(len(partial) > 1)}
