"""Models answering the gate split, which no stage reads."""

from collections import defaultdict
from statistics import fmean

from nightschool.config.general import PromptSettings
from nightschool.config.settings import Settings
from nightschool.data.tables import read_problems
from nightschool.errors import PassingError
from nightschool.gate.rule import Showing
from nightschool.grading.graders import grade
from nightschool.grading.worker import NO_WORKER
from nightschool.models.checkpoint import Checkpoint
from nightschool.progress import say
from nightschool.solver import Solver
from nightschool.workspace import Workspace


class Examination:
    """Today's problems, grader and decoding for every model, each with its own system prompt."""

    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        self._workspace = workspace
        self._settings = settings
        self._problems = read_problems(workspace.split("gate"))

    def groups(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, problem in enumerate(self._problems):
            places[f"source {problem.source}"].append(place)
            for tag in dict.fromkeys(problem.tags):
                places[f"tag {tag}"].append(place)
        return dict(places)

    def sit(self, name: str, checkpoint: Checkpoint, system: str) -> Showing:
        """Answers come through the sample cache, so a champion is asked only the new problems."""
        say(f"Asking {name}.")
        settings = self._settings
        prompt = PromptSettings(system=system)
        solver = Solver(self._workspace, checkpoint, prompt, settings.runtime)
        groups = solver.attempt(self._problems, settings.evaluate, settings.seed, lenient=True)
        attempts = [attempt for (attempt,) in groups]
        if any(each.verdict.reason == NO_WORKER for each in attempts):
            raise PassingError(f"No decision was made, because {NO_WORKER}. Run again.")
        return Showing(
            name,
            correct=[each.verdict.correct for each in attempts],
            tokens=[len(each.sample.tokens) for each in attempts],
            bytes=sum(file.stat().st_size for file in checkpoint.weights()),
            format_rate=fmean(
                grade(each.problem, each.sample.text).extracted is not None for each in attempts
            ),
            truncated_rate=fmean(each.sample.finish == "length" for each in attempts),
            grader_failures=sum(each.verdict.failed for each in attempts),
        )
