"""Running a sweep: queue every combination, check them all, run each in turn, and rank them."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from unittest.mock import patch

from nightschool.core.console import console
from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.hashing import digest
from nightschool.core.records import read_record
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.data.tables import ANSWERS, PROBLEMS, stream_rows
from nightschool.evaluation.scores import Answer
from nightschool.evaluation.stored_answers import MODEL_TABLES

from ..dvc import repo
from ..dvc.experiments import Experiment, ExperimentQueue
from ..lock import exclusive
from ..prefect.flow import configure
from ..run import Run
from ..terminal import INTACT, stdout_to_stderr
from .grid import Combination, Grid, combinations, stages_needed
from .links import Links
from .ranking import rank
from .results import Sweep, SweepRun

_SCORED = [name for name in ANSWERS.names if name not in ("question", "response")]
_POSED = [name for name in PROBLEMS.names if name not in ("source", "tags")]


def run_sweep(workspace: Workspace, grid: Grid, model: str | None = None) -> Sweep:
    """Run each combination of the grid's values, and rank them on dev.

    `model` is the stage whose model is ranked. By default it is the one that would be released.
    """
    planned = combinations(workspace.params, grid, model)
    with exclusive(workspace, "sweep"), stdout_to_stderr():
        console.print(f"Checking the combinations, {len(planned)} in all.", style="dim")
        if repeats := prod(map(len, grid.values())) - len(planned):
            console.print(f"Left out {repeats} that would repeat another's result.", style="dim")
        with _trials(workspace, planned) as trials:
            _check_same_dev(trials)
            for number, trial in enumerate(trials, 1):
                console.print(f"\n{number} of {len(trials)}: {trial}", style="bold")
                trial.finish(trials)
    answers = {trial.combination.name: trial.answers for trial in trials if trial.answers}
    if not answers:
        raise _all_failed(trials)
    return rank([trial.summary() for trial in trials], answers)


@dataclass
class _Trial:
    """One combination, on its way through the graph."""

    combination: Combination
    experiment: Experiment
    run: Run
    logs: str
    """Their folder, from the workspace."""
    answers: Sequence[Answer] = ()
    error: NightschoolError | None = None

    def __str__(self) -> str:
        return f"{self.combination.name}, with {self.combination}"

    def pin(self) -> None:
        """Find a missing source, model or plug-in now, before any combination has trained."""
        try:
            self.experiment.check_out(self.run.graph["pin"])
            self.run.pin()
        except NightschoolError as error:
            raise type(error)(f"With {self.combination}: {self._explained(error)}") from None

    def pins_up_to(self, stage: str) -> list[str]:
        """Equal for two trials if this stage and those before it would do the same in both."""
        order, copy = list(self.run.graph), self.run.workspace
        later = {copy.pin(each) for each in order[order.index(stage) + 1 :]}
        return [text for path, text in self.run.pins.items() if path not in later]

    def advance(self, stage: str, trials: Sequence["_Trial"]) -> bool:
        """Bring the stage up to date, and say whether that worked."""
        if self.error:
            return False
        try:
            self.experiment.check_out([stage])
            self.run.up_to([stage])
        except NightschoolError as error:
            self._fail(error, trials)
        return not self.error

    def finish(self, trials: Sequence["_Trial"]) -> None:
        copy, target = self.run.workspace, self.combination.target
        if self.advance(target, trials):
            self.answers = list(stream_rows(copy.artifacts(target) / MODEL_TABLES.dev, _SCORED))
            self.experiment.save(self.run.needed, f"Sweep {self.combination}")
        else:
            console.print(f"warning: {printable(str(self.error))}")
        shutil.rmtree(copy.root / "artifacts")  # The cache has them, and the disk may be small.

    def summary(self) -> SweepRun:
        each, error = self.combination, str(self.error) if self.error else None
        return SweepRun(each.name, each.values, each.model, self.run.ran, error=error)

    def _explained(self, error: NightschoolError) -> str:
        """The error's message, with the paths that will be there when the copy is gone."""
        copy = self.run.workspace
        said = str(error).removesuffix(INTACT).strip().replace(str(copy.root), str(copy.origin))
        return re.sub(r"(?<= )logs/", f"{self.logs}/", said)

    def _fail(self, error: NightschoolError, trials: Sequence["_Trial"]) -> None:
        """Record the failure, also for the trials that would only meet it again."""
        self.error = type(error)(self._explained(error))
        for stage in self.run.graph:
            outcome = self.run.workspace.outcome(stage)
            if outcome.exists() and read_record(outcome)["status"] and stage != "pin":
                for other in trials:
                    needs_it = stage in stages_needed(other.combination.target)
                    if needs_it and other.pins_up_to(stage) == self.pins_up_to(stage):
                        other.error = self.error


@contextmanager
def _trials(workspace: Workspace, planned: Sequence[Combination]) -> Iterator[list[_Trial]]:
    """Queue the combinations, and give each its copy and its pins."""
    repo.prepare(workspace)
    queue, links = ExperimentQueue(workspace), Links(workspace)
    for each in planned:
        queue.put(each.name, each.params)

    copies = workspace.scratch().resolve() / "sweep"  # A run or `gc` clears what a kill leaves.
    shutil.rmtree(copies, ignore_errors=True)
    configure(workspace)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, copies, ignore_errors=True)
        # From this a stage learns whose samples and checkpoints it shares.
        stack.enter_context(patch.dict(os.environ, DVC_ROOT=str(workspace.root)))
        parent = links.parent(copies, [each.settings for each in planned])
        trials = []
        for each in planned:
            experiment = stack.enter_context(queue.take(each.name, parent))
            copy, logs = experiment.workspace, f"logs/{each.name}"
            links.fill(copy)
            _keep_in(workspace.root / logs, copy.root / "logs")
            _keep_in(workspace.state / "prefect", copy.state / "prefect")
            trial = _Trial(each, experiment, Run(copy, each.settings), logs)
            trial.pin()
            trials.append(trial)
        yield trials


def _keep_in(folder: Path, link: Path) -> None:
    """Have what is written to `link`, in a copy, outlive that copy."""
    folder.mkdir(parents=True, exist_ok=True)
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(folder)


def _check_same_dev(trials: Sequence[_Trial]) -> None:
    """Curate, and refuse combinations whose dev problems or graders differ, before any trains."""
    checked: set[str] = set()
    first: tuple[Combination, list[str]] | None = None
    for trial in trials:
        data = digest(trial.pins_up_to("curate"))
        if data in checked or not trial.advance("curate", trials):
            continue
        checked.add(data)
        this = trial.combination
        dev = sorted(map(digest, stream_rows(trial.run.workspace.split("dev"), _POSED)))
        first = first or (this, dev)
        if dev != first[1]:
            raise InputError(
                f"The dev problems or their grading differ between {first[0]} and {this}, so the "
                "scores could not be compared. Nothing was trained. To sweep the training data "
                "alone, keep the dev problems in a source of their own, with `role: dev`, and set "
                "curate.splits.dev=0."
            )


def _all_failed(trials: Sequence[_Trial]) -> NightschoolError:
    errors = [trial.error for trial in trials if trial.error]
    kind = InputError if all(isinstance(each, InputError) for each in errors) else NightschoolError
    return kind(f"Every combination failed. With {trials[0].combination}: {errors[0]}")
