"""The rewards that `rl.rewards` names: the user's functions, reward models and the run's scorer."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from numbers import Real
from pathlib import Path

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.rl import AddedReward
from nightschool.core.errors import InputError
from nightschool.core.plugins import explain, failed_on, load_plugin, plugin_digest
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import named_checkpoint, stage_checkpoint
from nightschool.rollouts.reward_model import RewardModel
from nightschool.rollouts.search.verifier import Response, Verifier
from nightschool.types.problem import Problem
from nightschool.types.verdict import Reward

Scorer = Callable[[Sequence[Problem], Sequence[str]], Sequence[object]]


class CustomRewards:
    def __init__(
        self, workspace: Workspace, settings: Mapping[str, AddedReward], runtime: RuntimeSettings
    ) -> None:
        self._workspace, self._settings, self._runtime = workspace, settings, runtime

    def __call__(
        self, problems: Sequence[Problem], responses: Sequence[str], cut_off: Collection[int] = ()
    ) -> list[dict[str, float]]:
        """What each response earns, unweighted and by the reward's name.

        Those at the places in `cut_off` earn 0 from the scorer, which has seen none like them.
        """
        earned: list[dict[str, float]] = [{} for _ in responses]
        for name, scorer in self._scorers.items():
            for place, value in enumerate(scorer(problems, responses)):
                if not (isinstance(value, Real) and math.isfinite(value)):
                    raise InputError(
                        f"The reward {name} gave {value!r:.200} "
                        f"{failed_on(problems[place].question, responses[place])}. "
                        "Make it give a finite number."
                    )
                is_unscored = self._settings[name].scorer and place in cut_off
                earned[place][name] = 0.0 if is_unscored else float(value)
        return earned

    @cached_property
    def _scorers(self) -> dict[str, Scorer]:
        """The reward functions and models by name, loaded lazily so only the main rank does."""
        return {
            name: _scorer(self._workspace, reward, self._runtime)
            for name, reward in self._settings.items()
        }


def check_unedited(workspace: Workspace, functions: Iterable[str]) -> None:
    """Fail if a function's code no longer matches the hash in the rl stage's pin."""
    for name in functions:
        pinned = json.loads(workspace.pin("rl").read_text())["inputs"]
        if pinned[name] != plugin_digest(workspace.root, name):
            raise InputError(f"{name} has changed since the run began. Run again.")


def _scorer(workspace: Workspace, reward: AddedReward, runtime: RuntimeSettings) -> Scorer:
    if name := reward.function:
        return partial(_by_function, workspace.root, name, load_plugin(workspace.root, name))
    if reward.model:
        return RewardModel(named_checkpoint(workspace, reward.model), runtime)
    return partial(_by_verifier, Verifier(stage_checkpoint(workspace, "scorer"), runtime))


def _by_verifier(
    verifier: Verifier, problems: Sequence[Problem], responses: Sequence[str]
) -> list[float]:
    asked = [Response(each.messages, text) for each, text in zip(problems, responses, strict=True)]
    return [score.whole for score in verifier(asked)]


def _by_function(
    root: Path, name: str, function: Reward, problems: Sequence[Problem], responses: Sequence[str]
) -> list[object]:
    values: list[object] = []
    for problem, response in zip(problems, responses, strict=True):
        try:
            values.append(function(problem, response))
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The reward {name} raised {explain(root, name, error)} "
                f"{failed_on(problem.question, response)}. "
                "Make it return a number for any response."
            ) from error
    return values
