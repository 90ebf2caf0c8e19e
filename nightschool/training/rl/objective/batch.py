"""A step's groups as an advantage function sees them. The model is run only if that asks."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

from nightschool.grading.graders import Graders
from nightschool.grading.voting import ballots
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.training.rl.groups import Group, Rollout
from nightschool.training.trainer.samples import TrainingSample
from nightschool.types.message import as_transcript
from nightschool.types.objective import ScoredRollout
from nightschool.types.sampling import Tokens


class TokenScores(NamedTuple):
    logprobs: list[float]
    entropies: list[float]
    """Empty for the reference model."""


Scorer = Callable[[Sequence[TrainingSample], bool], list[TokenScores]]
"""Scores each row's completion under the policy, or under the reference model if told so."""


class StepBatch:
    """The `RolloutBatch` of one step."""

    def __init__(
        self,
        groups: Sequence[Group],
        step: int,
        steps: int,
        measured: Mapping[str, tuple[int, int]],
        state: dict[str, Any],
        scorer: Scorer,
        chat: ChatFormat,
        graders: Graders,
    ) -> None:
        self.step, self.steps, self.measured, self.state = step, steps, measured, state
        self.groups: Sequence[Sequence[ScoredRollout]] = tuple(
            tuple(_scored(each, step) for each in group.rollouts) for group in groups
        )
        self._scorer, self._chat, self._graders = scorer, chat, graders
        self._rollouts = {
            seen: own
            for views, group in zip(self.groups, groups, strict=True)
            for seen, own in zip(views, group.rollouts, strict=True)
        }

    def logprobs(self, rollout: ScoredRollout) -> Sequence[float]:
        return self._by_policy[rollout].logprobs

    def entropies(self, rollout: ScoredRollout) -> Sequence[float]:
        return self._by_policy[rollout].entropies

    def reference_logprobs(self, rollout: ScoredRollout) -> Sequence[float]:
        return self._by_reference[rollout].logprobs

    def score(self, pairs: Sequence[tuple[Sequence[int], Sequence[int]]]) -> list[Sequence[float]]:
        return [each.logprobs for each in self._scores(pairs, reference=False)]

    def prompts(self, rollout: ScoredRollout) -> list[Tokens]:
        trajectory = self._rollouts[rollout].trajectory
        prompts = [trajectory.prompt]
        for turn in trajectory.turns[:-1]:
            extended = prompts[-1] + turn.sample.tokens + turn.observation_tokens
            prompts.append(turn.restart_tokens or extended)
        return prompts

    def encode(self, reply: str) -> Tokens:
        return self._chat.completion(self._chat.as_reply(reply))

    def answers(self, group: Sequence[ScoredRollout]) -> list[str | None]:
        given = [self._rollouts[each].answer for each in group]
        return ballots(group[0].problem, given, self._graders)

    @cached_property
    def _by_policy(self) -> dict[ScoredRollout, TokenScores]:
        return self._of_all(reference=False)

    @cached_property
    def _by_reference(self) -> dict[ScoredRollout, TokenScores]:
        return self._of_all(reference=True)

    def _of_all(self, *, reference: bool) -> dict[ScoredRollout, TokenScores]:
        """An episode whose context was shortened is scored in parts, which are then joined."""
        parts = {seen: own.trajectory.segments() for seen, own in self._rollouts.items()}
        pairs = [(each.prompt, each.tokens) for own in parts.values() for each in own]
        scores = iter(self._scores(pairs, reference=reference))
        return {seen: _joined([*islice(scores, len(own))]) for seen, own in parts.items()}

    def _scores(
        self, pairs: Sequence[tuple[Sequence[int], Sequence[int]]], *, reference: bool
    ) -> list[TokenScores]:
        rows = [
            TrainingSample(
                tuple(prompt), tuple(tokens), (True,) * len(tokens), (0.0,) * len(tokens)
            )
            for prompt, tokens in pairs
        ]
        return self._scorer(rows, reference) if rows else []


def _joined(parts: Sequence[TokenScores]) -> TokenScores:
    return TokenScores(*([*chain(*values)] for values in zip(*parts, strict=True)))


def _scored(rollout: Rollout, step: int) -> ScoredRollout:
    trajectory = rollout.trajectory
    later = (turn.observation or turn.restart[-1:] for turn in trajectory.turns[:-1])
    read = trajectory.opening or trajectory.problem.messages, *later
    return ScoredRollout(
        problem=trajectory.problem,
        text=trajectory.text,
        prompt=trajectory.prompt,
        tokens=trajectory.tokens,
        loss_mask=trajectory.loss_mask,
        turns=tuple(
            number
            for number, turn in enumerate(trajectory.turns)
            for _ in turn.sample.tokens + turn.observation_tokens
        ),
        turn_rewards=tuple(turn.reward for turn in trajectory.turns),
        reward=rollout.reward,
        right=bool(rollout.right),
        origin=rollout.origin,
        age=step - rollout.step,
        observations=tuple(map(as_transcript, read)),
    )
