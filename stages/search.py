"""Search with the scorer: choose a strategy and a threshold on dev, and report them on test."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.scorer import SearchSettings
from nightschool.core.console import say
from nightschool.core.records import write_manifest
from nightschool.core.spool import Spool
from nightschool.core.workspace import Workspace
from nightschool.data.tables import sample_by_hash, stream_problems, write_rows
from nightschool.evaluation.confidence import fit_platt, threshold_for
from nightschool.evaluation.search import (
    CHOICES,
    choose,
    chosen_rows,
    search_figures,
    try_strategies,
)
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import open_policy
from nightschool.rollouts.search.plan import NEVER, PLAN, SearchPlan
from nightschool.rollouts.search.strategies import Searcher
from nightschool.rollouts.search.verifier import Verifier
from nightschool.types.measure import MEASURES, Measure, problem_measure
from nightschool.types.problem import ACCEPTED, Problem


def run(
    workspace: Workspace,
    search: SearchSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
) -> None:
    folder, warnings = workspace.output("search"), []
    measure, dev, test = _problems(workspace, search.problems)
    if not (dev and test):
        warning = "Nothing was searched, since that needs dev and test problems with answers."
        say(f"warning: {warning}")
        write_manifest(folder, {"problems": 0}, warnings=[warning])
        return

    model, scorer = stage_checkpoint(workspace, "quantize"), stage_checkpoint(workspace, "scorer")
    with (
        open_graders(workspace, runtime) as graders,
        open_policy(workspace, model, prompt, runtime) as policy,
    ):
        searcher = Searcher(Verifier(scorer, runtime, workspace.samples), graders, search, seed)
        on_dev, on_test = (try_strategies(searcher, policy, each) for each in (dev, test))

    strategy = choose(on_dev, search.tokens)
    if search.tokens and (cost := fmean(on_dev[strategy].tokens)) > search.tokens:
        warnings.append(
            f"No strategy fits search.tokens, so the cheapest is chosen, at {cost:,.0f} tokens."
        )
    judged = on_dev[strategy].judged
    calibration, threshold = fit_platt(judged), None
    if search.precision:
        threshold = threshold_for(
            [(calibration(s), right) for s, right in judged], search.precision
        )
        if threshold is None:
            threshold = NEVER
            warnings.append(
                "No confidence reaches search.precision on dev, so the model always abstains. "
                "Lower it, or train a better scorer."
            )
    plan = SearchPlan(
        model=model.content,
        scorer=scorer.content,
        strategy=strategy,
        settings=search,
        seed=seed,
        calibration=calibration,
        threshold=threshold,
        **_usual_grading(dev),
    )

    plan.write(folder / PLAN)
    write_rows(folder / "choices.parquet", chosen_rows(test, on_test[strategy], plan), CHOICES)
    say("\n".join([f"On dev the best is {strategy}.", *(f"warning: {each}" for each in warnings)]))
    counts = {"problems": len(test), "correct": sum(on_test[strategy].correct)}
    figures = search_figures(on_dev, on_test, plan, measure)
    write_manifest(folder, counts, figures=figures, warnings=warnings)


def _problems(
    workspace: Workspace, most: int | None
) -> tuple[Measure, Sequence[Problem], Sequence[Problem]]:
    """The measure that leads on test, and its problems in dev and in test."""
    splits = [workspace.split(name) for name in ("dev", "test")]
    measures = map(problem_measure, stream_problems(splits[1]))
    measure = min(measures, key=MEASURES.index, default=MEASURES[0])
    dev, test = (
        Spool(
            workspace.scratch(),
            (p for p in stream_problems(each) if p.labelled and problem_measure(p) == measure),
        )
        for each in splits
    )
    return measure, sample_by_hash(dev, most, "search"), sample_by_hash(test, most, "search")


def _usual_grading(problems: Sequence[Problem]) -> dict[str, Any]:
    """The commonest grader, and what all its problems tell it alike, such as a set of labels."""
    ((grader, _),) = Counter(each.grader for each in problems).most_common(1)
    extras = (each.extra for each in problems if each.grader == grader)
    shared = {key: value for key, value in next(extras).items() if key != ACCEPTED}
    for extra in extras:
        shared = {key: value for key, value in shared.items() if extra.get(key) == value}
    return {"grader": grader, "extra": shared}
