"""Opening the environment that a problem names."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from nightschool.config.environments import EpisodeSettings
from nightschool.core.plugins import explain, load_plugin, plugin_digest
from nightschool.grading.base import changed_since_ingest
from nightschool.grading.graders import Graders
from nightschool.rollouts.environments.gymnasium import GymnasiumEnv
from nightschool.rollouts.environments.hosts import ThreadHost
from nightschool.rollouts.environments.python import PythonEnv
from nightschool.rollouts.environments.sql import SqlEnv
from nightschool.rollouts.environments.user import UserEnv
from nightschool.types.problem import ENVIRONMENT, Problem

BUILT_IN: dict[str, Callable[[EpisodeSettings, Graders], Any]] = {
    "python": PythonEnv,
    "sql": SqlEnv,
    "user": UserEnv,
    "gymnasium": GymnasiumEnv,
}


def episode_settings(problem: Problem) -> EpisodeSettings:
    return EpisodeSettings.model_validate(problem.extra[ENVIRONMENT].get("settings", {}))


class Environments:
    """Opens environments with a workspace's graders. Each of the user's files is read once."""

    def __init__(self, graders: Graders) -> None:
        self.graders = graders
        self._load = cache(partial(_load, graders.root))

    def open(self, problem: Problem) -> ThreadHost:
        name, settings = problem.extra[ENVIRONMENT]["name"], episode_settings(problem)
        kind, judged = self._class_of(problem), self.graders[problem.grader].needs_judge
        if name in BUILT_IN:
            if getattr(kind, "takes_turns", False):
                queued = settings.seconds * settings.at_once
                settings = settings.model_copy(update={"seconds": queued})
            return ThreadHost(partial(kind, settings, self.graders), settings, repr, judged=judged)
        located = partial(explain, self.graders.root, name)
        return ThreadHost(partial(kind, **settings.options), settings, located, judged=judged)

    def has_expert(self, problem: Problem) -> bool:
        """A built-in environment's expert follows the problem's worked solution."""
        is_ours = problem.extra[ENVIRONMENT]["name"] in BUILT_IN
        return hasattr(self._class_of(problem), "expert") and bool(problem.solution or not is_ours)

    def _class_of(self, problem: Problem) -> Callable[..., Any]:
        named = problem.extra[ENVIRONMENT]
        return BUILT_IN.get(named["name"]) or self._load(named["name"], named.get("hash"))


def _load(root: Path, name: str, content: str | None) -> Callable[..., Any]:
    if content and content != plugin_digest(root, name):
        raise changed_since_ingest(f"The environment {name}")
    return load_plugin(root, name)
