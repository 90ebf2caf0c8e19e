"""The context of a long episode: when it is full, and what is kept of it then.

It is measured in characters, so that every model, served or local, and a scripted expert meet the
same episodes, and one's trace can train another.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nightschool.config.environments import EpisodeSettings
from nightschool.core.text import without_middle
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.rollouts.environments.choose import episode_settings
from nightschool.types.episode_log import Messages
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning

SUMMARY_REQUEST = "Do not act yet. Sum up all that you need to remember in order to go on."

OPENING_TOKENS = 1024
TEMPLATE_TOKENS = 16
"""What `longest_prompt` allows for an opening beyond the question, and around a message."""


class Context:
    """The messages that an episode's next reply is written after."""

    def __init__(self, opening: Messages, settings: EpisodeSettings) -> None:
        self._opening, self._settings = opening, settings
        self._turns: list[Messages] = []
        self.wants_summary = False
        """Whether the next reply is a summary, to which the environment does not respond."""

    def after(self, reply: str, observation: Messages) -> tuple[Messages, Messages]:
        """What the policy reads after a reply, and the whole next prompt if that starts anew."""
        if self.wants_summary:
            self.wants_summary = False
            return (), self._restarted([self._summed_up(reply)])
        self._turns.append((Message("assistant", reply), *observation))
        limit = self._settings.context_characters
        if not limit or _characters(self._turns) <= limit:
            return observation, ()
        if self._settings.overflow == "summary":
            self.wants_summary = True
            *others, last = observation
            return (*others, replace(last, content=f"{last.content}\n\n{SUMMARY_REQUEST}")), ()
        # Half is left free, so that the next few turns extend one prompt, and make one row.
        kept = self._turns
        while len(kept) > 1 and _characters(kept) > limit // 2:
            kept = kept[1:]
        return observation, self._restarted(kept)

    def _summed_up(self, reply: str) -> Messages:
        """The summary stands as the reply before the latest observation."""
        most = self._settings.observation_characters
        summary = without_middle(split_reasoning(reply)[1].strip(), most)
        return Message("assistant", summary), *self._turns[-1][1:]

    def _restarted(self, turns: Sequence[Messages]) -> Messages:
        self._turns = list(turns)
        return *self._opening, *(message for turn in turns for message in turn)


def longest_prompt(problem: Problem, chat: ChatFormat, max_tokens: int) -> int:
    """The most tokens before a reply to the problem, for an engine that reserves its context.

    For an episode that is an estimate, at a token for every two characters of its observations.
    """
    asked = len(chat.prompt(problem.messages))
    if not problem.is_episode:
        return asked
    settings = episode_settings(problem)
    characters = settings.turns * settings.observation_characters
    if limit := settings.context_characters:
        characters = min(characters, limit + 2 * settings.observation_characters)
    frames = 2 * settings.turns * TEMPLATE_TOKENS
    return asked + OPENING_TOKENS + max_tokens + characters // 2 + frames


def _characters(turns: Iterable[Messages]) -> int:
    return sum(len(message.content) for turn in turns for message in turn)
