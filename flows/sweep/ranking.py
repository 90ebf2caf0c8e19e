"""Ordering a sweep's runs by their answers to the dev problems."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nightschool.evaluation.scores import Answer, answers_by_measure, gain, score
from nightschool.types.measure import leading_measure

from .results import Sweep, SweepRun


def rank(runs: Sequence[SweepRun], answers: Mapping[str, Sequence[Answer]]) -> Sweep:
    """Rank the runs that have `answers`, by name, to the same problems. The others failed.

    A tie goes to the most partial credit, and then to the run that is listed first.
    """
    figures = {name: score(rows) for name, rows in answers.items()}
    measure = leading_measure(next(iter(figures.values())))
    paired = {
        name: sorted(answers_by_measure(rows)[measure], key=lambda answer: answer["id"])
        for name, rows in answers.items()
    }

    def merit(run: SweepRun) -> tuple[float, float]:
        dev = figures[run.name]
        return measure.merit(dev[measure.key]), dev.get("mean_score", 0)

    best, *others = sorted((run for run in runs if run.name in answers), key=merit, reverse=True)
    ranked = [
        replace(best, dev=figures[best.name], gain_ci95=[0.0, 0.0]),
        *(
            replace(run, dev=figures[run.name], gain_ci95=gain(paired[best.name], paired[run.name]))
            for run in others
        ),
    ]
    return Sweep([*ranked, *(run for run in runs if run.name not in answers)], measure.key)
