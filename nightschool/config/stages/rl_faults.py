"""The combinations of RL's settings that make no sense, each with the reason."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args

from nightschool.config.base import is_plugin
from nightschool.config.stages.rl_objective import CLIPPED_LOSSES, TurnAdvantage, TurnCredit

if TYPE_CHECKING:
    from nightschool.config.stages.rl import RlSettings


def faults(rl: "RlSettings") -> Iterator[str]:
    for check in (_rollouts, _rewards, _rescues, _filter, _objective):
        yield from check(rl)


def _rollouts(rl: "RlSettings") -> Iterator[str]:
    needs_no_group = rl.advantage_name in ("spo", "nsr") or is_plugin(rl.advantage_name)
    if rl.rollouts == 1 and not needs_no_group:
        yield f"{rl.advantage_name} compares a group's rollouts, so rollouts must be at least 2"
    if rl.keep_rollouts and rl.keep_rollouts >= rl.rollouts:
        yield "keep_rollouts must be less than rollouts, or it would drop none"
    budgets = [*rl.length_schedule, rl.max_tokens]
    if budgets != sorted(set(budgets)):
        yield "length_schedule must grow, and stay below max_tokens, which is its last budget"
    if len(budgets) > rl.steps:
        yield "length_schedule has more budgets than there are steps to use them in"
    if rl.asynchronous and rl.problems_per_step % rl.asynchronous.workers:
        yield "asynchronous.workers share a step equally, so they must divide problems_per_step"


def _rewards(rl: "RlSettings") -> Iterator[str]:
    if not (rl.accuracy_reward or rl.learns_without_answers):
        yield (
            "accuracy_reward, majority_reward and cluster_reward are 0 and rewards has no weight, "
            "so no answer counts"
        )
    for name in rl.rewards:
        if f"{name}_reward" in type(rl).model_fields:
            yield f"{name} is the name of a built-in reward. Give yours another"
    if rl.length_groups == "right" and not rl.length_reward:
        yield "length_groups says where length_reward is paid, and that is 0"
    for name in ("length_reward", "economy_reward", "majority_reward", "cluster_reward"):
        if rl.rollouts == 1 and getattr(rl, name):
            yield f"{name} compares a group's rollouts, so rollouts must be at least 2"


def _rescues(rl: "RlSettings") -> Iterator[str]:
    if rl.hints != sorted(set(rl.hints)):
        yield "hints must grow, since each is tried when the one before has failed"
    for name in ("hints", "retry", "replay"):
        if getattr(rl, name) and not rl.accuracy_reward:
            yield f"{name} would lead to a known answer, which earns nothing at accuracy_reward 0"
        if getattr(rl, name) and rl.rollouts == 1:
            yield f"{name} would hide every failure, unless rollouts is at least 2"
    if rl.retry and rl.retry.after >= rl.steps:
        yield "retry.after must be less than steps, or no group would be tried again"


def _filter(rl: "RlSettings") -> Iterator[str]:
    if not rl.filter:
        return
    rates = [right / rl.rollouts for right in range(1, rl.rollouts)]
    if not any(rl.filter.low <= rate <= rl.filter.high for rate in rates):
        yield (
            f"no mixed group of {rl.rollouts} rollouts has a pass rate from "
            f"{rl.filter.low} to {rl.filter.high}. Widen filter, or raise rollouts"
        )
    if rl.length_groups == "right" and rl.filter.high < 1:
        yield "filter would drop the all-right groups that length_groups pays. Set filter.high to 1"
    adds_one = rl.replay or (rl.retry and rl.retry.method != "hint")
    if adds_one and rl.filter.low > 1 / rl.rollouts:
        yield (
            "filter would drop each group to which replay or retry adds one right rollout. Lower "
            f"filter.low to 1/{rl.rollouts} or less"
        )
    if rl.advantage_name == "nsr":
        yield "nsr learns from the flat groups that filter would drop. Remove one of them"


def _objective(rl: "RlSettings") -> Iterator[str]:
    advantage, loss = rl.advantage_name, rl.loss_name
    if loss == "gspo" and rl.updates_per_step == 1:
        yield "with one update a step every importance ratio is 1, and gspo is only grpo"
    if advantage in ("nsr", "nft"):
        for name in ("length_reward", "economy_reward", "cluster_reward"):
            if getattr(rl, name):
                yield f"{advantage} sees only right and wrong, so {name} must be 0"
        if any(reward.weight for reward in rl.rewards.values()):
            yield f"{advantage} sees only right and wrong, so each of rewards needs the weight 0"
    if advantage in ("discounted", "gigpo") and loss == "gspo":
        yield f"the loss gspo cannot take the credit that {advantage} gives to single turns"
    if rl.turn_credit != TurnCredit() and advantage not in get_args(TurnAdvantage):
        yield f"turn_credit has no effect on the advantage {advantage}"
    if rl.process and loss in ("gspo", "nft", "tba"):
        yield f"the loss {loss} cannot take the credit that process gives to single steps"
    if loss in ("nft", "tba") and advantage != loss:
        yield f"the loss {loss} reads only its own advantages. Set method to {loss} instead"
    if loss == "tba" and (rl.importance_cap or rl.top_entropy < 1):
        yield "tba's loss is on whole responses, so importance_cap and top_entropy do not apply"
    if loss == "tba" and rl.retry and rl.retry.method == "critique":
        yield "tba's loss is on whole responses, so it cannot weight a rewrite's tokens"
    if loss not in CLIPPED_LOSSES and (given := sorted({"epsilon", "epsilon_high"} & set(rl.trl))):
        yield f"trl.{given[0]} would have no effect, since the loss {loss} is not TRL's clipped one"
