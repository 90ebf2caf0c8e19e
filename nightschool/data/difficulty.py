"""Where a training problem goes, given how often the base model solves it."""

from collections import Counter
from collections.abc import Collection

from nightschool.config.general import Route
from nightschool.config.stages.sampling import DifficultySettings
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems, read_rows
from nightschool.types.problem import Problem

ROUTES: tuple[Route, ...] = ("easy", "learnable", "hard")


def route(pass_rate: float | None, settings: DifficultySettings) -> Route:
    if pass_rate is None or settings.hard_up_to < pass_rate < settings.easy_from:
        return "learnable"
    return "easy" if pass_rate >= settings.easy_from else "hard"


def routed_problems(
    workspace: Workspace, wanted: Collection[Route], setting: str
) -> dict[Problem, Route]:
    """The training problems on the `wanted` routes, which the user chose by `setting`.

    Demonstrations have no pass rate, and so are on no route.
    """
    table = read_rows(workspace.artifacts("difficulty") / "difficulty.parquet")
    measured: dict[str, Route] = {row["id"]: row["route"] for row in table}
    # A table that was kept although stale lacks the newer problems.
    checked = (p for p in read_problems(workspace.split("train")) if not p.is_demonstration)
    routes = {problem: measured.get(problem.id, "learnable") for problem in checked}
    chosen = {problem: name for problem, name in routes.items() if name in wanted}
    if routes and not chosen:
        found = " and ".join(f"{n} are {name}" for name, n in Counter(routes.values()).items())
        raise InputError(
            f"No training problem is {' or '.join(wanted)} for the base model: {found}. "
            f"Add a route to {setting}, or change the difficulty settings."
        )
    return chosen
