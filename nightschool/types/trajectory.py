"""The record of one episode, from which models are trained and evaluated."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from nightschool.types.episode_log import EpisodeLog, LoggedTurn
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sample, Tokens
from nightschool.types.verdict import Verdict

UNGRADED = Verdict(0.0, None, "it has not been graded", failed=True)


@dataclass(frozen=True)
class Turn:
    """One reply of the policy, and the environment's response to it."""

    sample: Sample
    reward: float = 0.0
    observation: tuple[Message, ...] = ()
    observation_tokens: Tokens = ()
    """The tokens between this reply and the next: the observation in its chat template."""
    restart: tuple[Message, ...] = ()
    """If the context was shortened after this turn, the messages that the next reply follows."""
    restart_tokens: Tokens = ()


@dataclass(frozen=True)
class Trajectory:
    """A served model returns no token ids, so its `prompt`, `tokens` and `loss_mask` are empty."""

    problem: Problem
    prompt: Tokens
    turns: tuple[Turn, ...]
    text: str
    """The whole response as a grader reads it, with any tool calls and their results."""
    verdict: Verdict = UNGRADED
    opening: tuple[Message, ...] = ()
    """The first messages of an environment that the problem names."""

    @property
    def tokens(self) -> Tokens:
        """Everything after the prompt: the policy's replies and the observations between them."""
        return tuple(t for turn in self.turns for t in turn.sample.tokens + turn.observation_tokens)

    @property
    def loss_mask(self) -> tuple[bool, ...]:
        """For each of `tokens`, whether the policy wrote it."""
        mask: list[bool] = []
        for turn in self.turns:
            mask += [True] * len(turn.sample.tokens) + [False] * len(turn.observation_tokens)
        return tuple(mask)

    @property
    def logprobs(self) -> tuple[float, ...]:
        """For each of `tokens`, the sampler's log-probability, or 0 in an observation.

        It is empty unless the sampling asked for them.
        """
        values: list[float] = []
        for turn in self.turns:
            if len(turn.sample.logprobs) != len(turn.sample.tokens):
                return ()
            values += [*turn.sample.logprobs, *[0.0] * len(turn.observation_tokens)]
        return tuple(values)

    @property
    def length(self) -> int:
        """The number of tokens that the policy wrote."""
        return sum(turn.sample.length for turn in self.turns)

    @property
    def finish(self) -> Literal["stop", "length", "refused"]:
        return self.turns[-1].sample.finish

    @property
    def prompt_too_long(self) -> bool:
        """Whether the prompt filled a local model's context, so that nothing was sampled.

        A served model refuses such a prompt instead.
        """
        return bool(self.prompt) and self.finish == "length" and not self.length

    @property
    def calls(self) -> int:
        """The number of tool calls that were answered."""
        return sum(message.role == "tool" for turn in self.turns for message in turn.observation)

    @property
    def score(self) -> float:
        """The sum of the turns' rewards."""
        return sum(turn.reward for turn in self.turns)

    @property
    def is_void(self) -> bool:
        """Whether it was cut off, which training counts as wrong whatever its text says.

        An environment's episode has had that taken into account in its own verdict.
        """
        return self.finish != "stop" and not self.problem.is_episode

    @property
    def log(self) -> EpisodeLog | None:
        """The episode as messages, if it was played in an environment that the problem names."""
        turns = (LoggedTurn(t.sample.text, t.reward, t.observation, t.restart) for t in self.turns)
        return EpisodeLog(self.opening, tuple(turns)) if self.problem.is_episode else None

    @property
    def shown(self) -> str:
        """The response, or the whole episode, for a person to read."""
        return log.transcript() if (log := self.log) else self.text

    def segments(self) -> list[Self]:
        """The parts between restarts of the context, each with its own prompt. Each is one row."""
        parts, prompt, first = [], self.prompt, 0
        for end, turn in enumerate(self.turns, start=1):
            if turn.restart or end == len(self.turns):
                parts.append(replace(self, prompt=prompt, turns=self.turns[first:end]))
                prompt, first = turn.restart_tokens, end
        return [each for each in parts if each.tokens]

    def with_verdict(self, verdict: Verdict) -> Self:
        """A copy with this verdict, whose score is credited to the last turn."""
        if verdict == self.verdict:
            return self
        *earlier, last = self.turns
        last = replace(last, reward=last.reward - self.verdict.score + verdict.score)
        return replace(self, turns=(*earlier, last), verdict=verdict)
