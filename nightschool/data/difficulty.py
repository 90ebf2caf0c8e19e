"""Where a training problem goes, given how often the base model solves it."""

from collections import Counter
from collections.abc import Collection, Iterator

from nightschool.config.general import Route
from nightschool.config.stages.sampling import DifficultySettings
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import stream_problems, stream_rows
from nightschool.types.problem import Problem

ROUTES: tuple[Route, ...] = ("easy", "learnable", "hard")


def route(pass_rate: float | None, settings: DifficultySettings) -> Route:
    if pass_rate is None or settings.hard_up_to < pass_rate < settings.easy_from:
        return "learnable"
    return "easy" if pass_rate >= settings.easy_from else "hard"


def routed_problems(
    workspace: Workspace, wanted: Collection[Route], setting: str
) -> Iterator[tuple[Problem, Route]]:
    """Each training problem on the routes that the user chose by `setting`, with its route.

    Demonstrations have no pass rate, and so are on no route.
    """
    table = stream_rows(workspace.artifacts("difficulty") / "difficulty.parquet", ["id", "route"])
    measured: dict[str, Route] = {row["id"]: row["route"] for row in table}
    routes: Counter[Route] = Counter()
    for problem in stream_problems(workspace.split("train")):
        if not problem.is_demonstration:
            # A table that was kept although stale lacks the newer problems.
            name = measured.get(problem.id, "learnable")
            routes[name] += 1
            if name in wanted:
                yield problem, name
    if routes and routes.keys().isdisjoint(wanted):
        found = " and ".join(f"{n} are {name}" for name, n in routes.items())
        raise InputError(
            f"No training problem is {' or '.join(wanted)} for the base model: {found}. "
            f"Add a route to {setting}, or change the difficulty settings."
        )
