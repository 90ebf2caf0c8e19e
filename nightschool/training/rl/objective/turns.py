"""Credit for single turns of an episode: discounted returns, GiGPO and Stratified GRPO."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate

from nightschool.config.stages.rl_objective import TurnCredit
from nightschool.training.rl.objective.grpo import standardised
from nightschool.types.objective import Advantages, RolloutBatch, ScoredRollout

Group = Sequence[ScoredRollout]


def discounted(settings: TurnCredit, batch: RolloutBatch) -> Advantages:
    """Each turn's return, standardised among the group's turns that have the same number."""

    def credit(group: Group) -> list[list[float]]:
        numbers = [range(len(each.turn_rewards)) for each in group]
        return _by_turn(group, numbers, settings.discount)

    return [[*map(_by_token, group, credit(group))] for group in batch.groups]


def gigpo(settings: TurnCredit, batch: RolloutBatch) -> Advantages:
    """GRPO's advantage, plus each turn's return among the turns that saw the same observation."""

    def credit(group: Group) -> list[list[float]]:
        episodes = standardised([each.reward for each in group])
        turns = _by_turn(group, [each.observations for each in group], settings.discount)
        return [
            [whole + settings.turn_weight * each for each in own]
            for whole, own in zip(episodes, turns, strict=True)
        ]

    return [[*map(_by_token, group, credit(group))] for group in batch.groups]


def stratified(settings: TurnCredit, batch: RolloutBatch) -> Advantages:
    """A blend of the reward standardised among episodes of as many turns, and among all."""

    def blended(group: Group) -> list[float]:
        rewards, share = [each.reward for each in group], settings.stratum_weight
        own = _standardised_by([len(each.turn_rewards) for each in group], rewards)
        return [
            share * within + (1 - share) * overall
            for within, overall in zip(own, standardised(rewards), strict=True)
        ]

    return [*map(blended, batch.groups)]


def returns(rollout: ScoredRollout, discount: float) -> list[float]:
    """Each turn's discounted return. What the other rewards add is paid at the last turn."""
    *earlier, _ = rollout.turn_rewards
    backwards = rollout.reward - sum(earlier), *reversed(earlier)
    return [*accumulate(backwards, lambda later, reward: reward + discount * later)][::-1]


def _by_turn(
    group: Group, keys: Sequence[Sequence[Hashable]], discount: float
) -> list[list[float]]:
    """Each turn's return, standardised among the turns that have its key."""
    values = [value for each in group for value in returns(each, discount)]
    scaled = iter(_standardised_by([key for own in keys for key in own], values))
    return [[next(scaled) for _ in own] for own in keys]


def _standardised_by(keys: Sequence[Hashable], values: Sequence[float]) -> list[float]:
    alike = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        alike[key].append(value)
    scaled = {key: iter(standardised(own)) for key, own in alike.items()}
    return [next(scaled[key]) for key in keys]


def _by_token(rollout: ScoredRollout, by_turn: Sequence[float]) -> list[float]:
    return [by_turn[turn] for turn in rollout.turns]
