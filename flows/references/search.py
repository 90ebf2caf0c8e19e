"""The scorer and the plan that a model searches with: its release's, or else the workspace's."""

from pathlib import Path

from nightschool.config.endpoint import ServedModel
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import Checkpoint, stage_checkpoint
from nightschool.rollouts.policy import GgufFile
from nightschool.rollouts.search.plan import PLAN, RELEASED_SCORER, PlannedSearch, SearchPlan

from .resolved import ResolvedModel


def planned_search(workspace: Workspace | None, resolved: ResolvedModel) -> PlannedSearch:
    model = resolved.model
    source = model.source if isinstance(model, GgufFile) else model
    if resolved.release and not isinstance(source, ServedModel):
        folder = Path(source.location, RELEASED_SCORER)
        if not (folder / PLAN).is_file():
            raise InputError(
                f"The release {resolved.release} has no scorer to search with. Leave out --search, "
                "or release the final model with scorer.enabled=true."
            )
        plan = SearchPlan.read(folder / PLAN)
        return PlannedSearch(plan, Checkpoint(str(folder), None, plan.scorer))

    if not (workspace and (path := workspace.artifacts("search") / PLAN).is_file()):
        raise InputError(
            "No way to search has been chosen yet. Set scorer.enabled=true, and run "
            "`nightschool run search`."
        )
    plan, scorer = SearchPlan.read(path), stage_checkpoint(workspace, "scorer")
    if plan.scorer != scorer.content:
        raise InputError("The scorer has changed since the search. Run `nightschool run search`.")
    if not (isinstance(model, Checkpoint) and model.content == plan.model):
        console.print(
            f"warning: the search was chosen for another model than {printable(resolved.name)}, "
            "so its confidence may be off."
        )
    return PlannedSearch(plan, scorer)
