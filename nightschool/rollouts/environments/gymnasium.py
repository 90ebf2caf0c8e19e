"""The `gymnasium` environment: an adapter for those of gymnasium's that can be played in text."""

import re
from typing import Any

from nightschool.config.environments import EpisodeSettings
from nightschool.core.errors import InputError
from nightschool.grading.graders import Graders
from nightschool.types.env import Step
from nightschool.types.message import Message
from nightschool.types.problem import Problem

_HIGHLIGHT = re.compile(r"\x1b\[(?:\d+;)*4\d(?:;\d+)*m(.*?)\x1b\[0m")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class GymnasiumEnv:
    """Options that are not its own go to `gymnasium.make`. No row can name what is imported."""

    def __init__(self, settings: EpisodeSettings, graders: Graders) -> None:
        try:
            import gymnasium
        except ModuleNotFoundError:
            raise InputError("Install Nightschool's `gymnasium` extra, or gymnasium.") from None
        options: dict[str, Any] = dict(settings.options)
        names = options.pop("actions", None)
        # Where every move costs something, a free turn would reward a model for not playing.
        self._invalid_reward = float(options.pop("invalid_reward", -1.0))
        self._env = gymnasium.make(**options)
        space = self._env.action_space
        self._actions: dict[str, int] = {}
        if isinstance(space, gymnasium.spaces.Discrete):
            numbers = range(int(space.start), int(space.start + space.n))
            self._actions = dict(zip(map(str, names or numbers), numbers, strict=False))
            if not len(self._actions) == len(names or numbers) == len(numbers):
                raise InputError(f"episodes.options.actions must be {len(numbers)} distinct names.")
        elif not isinstance(space, gymnasium.spaces.Text):
            raise InputError(f"{options['id']} takes {space}. Only Discrete and Text are played.")
        self._how = self._actions and f"Reply with one of: {', '.join(self._actions)}."

    def reset(self, problem: Problem) -> list[Message]:
        observation, _ = self._env.reset(seed=problem.seed, options=problem.row.get("options"))
        task = "" if problem.is_posed_as_its_row else problem.question
        parts = task, self._how, self._shown(observation)
        return [Message("user", "\n\n".join(each for each in parts if each))]

    def step(self, reply: str) -> Step:
        action: object = reply
        if self._actions:
            by_name = {name.casefold(): number for name, number in self._actions.items()}
            if (action := by_name.get(reply.strip(" .*`\"'").casefold())) is None:
                return Step(
                    [Message("user", f"That is no action. {self._how}")], self._invalid_reward
                )
        observation, reward, terminated, out_of_time, _ = self._env.step(action)
        seen = [Message("user", self._shown(observation))]
        return Step(seen, float(reward), done=terminated or out_of_time)

    def close(self) -> None:
        self._env.close()

    def _shown(self, observation: object) -> str:
        if self._env.render_mode != "ansi":
            return str(observation)
        # Toy-text boards mark the player only by a coloured background.
        return _COLOUR.sub("", _HIGHLIGHT.sub(r"[\1]", str(self._env.render()))).strip()
