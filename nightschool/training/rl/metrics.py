"""The metrics logged at each RL step, and the diagnosis of steps that gave no learning signal."""

import csv
from collections.abc import Sequence
from math import sqrt
from pathlib import Path
from statistics import NormalDist, fmean, variance

from nightschool.config.stages.rl import RlSettings
from nightschool.training.rl.collector import token_budget
from nightschool.training.rl.groups import Experience
from nightschool.training.rl.objective.grpo import is_flat
from nightschool.training.rl.rewards import earnings, reward_weights, rewarded
from nightschool.training.trainer.loop import History
from nightschool.training.trainer.samples import TrainingSample
from nightschool.types.measure import ACCURACY, AGREEMENT, Measure, problem_measure

RECENT_STEPS = 5
"""How many of the latest steps are averaged to decide whether to warn."""

COLLAPSED_ENTROPY = 0.005
"""The entropy, in nats a token, below which a problem's rollouts are mostly the same text."""

REWARD_HACKING = "Reward is climbing while"
REWARD_STEPS = 10
"""How many steps are averaged to tell whether reward has climbed."""


def measure(
    experience: Experience,
    rows: Sequence[Sequence[TrainingSample]],
    settings: RlSettings,
    step: int,
) -> dict[str, float]:
    """One step's metrics. They come from every unaided group, so no hint or filter biases them."""
    groups, weights = experience.unaided, reward_weights(settings)
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    sampled = rollouts + [rollout for group in experience.helped for rollout in group.rollouts]
    rewards = [[each.reward for each in rewarded(group, settings)] for group in groups]
    teaching = sum(any(any(row.advantages) for row in group) for group in rows)
    figures = {
        "reward": fmean([value for group in rewards for value in group] or [0.0]),
        **{
            f"reward_{name}": fmean(
                value for group in groups for value in earnings(group, name, settings)
            )
            for name in weights
        },
        "mean_tokens": fmean(rollout.trajectory.length for rollout in rollouts),
        "truncated": fmean(not rollout.ended for rollout in rollouts),
        "undecided": fmean(rollout.right is None for rollout in rollouts),
        "flat": fmean(map(is_flat, rewards)),
        "informative": teaching / settings.problems_per_step,
        "rollouts": len(sampled),
        "sampled_tokens": sum(rollout.trajectory.length for rollout in sampled),
    }
    labelled = [group for group in groups if group.problem.labelled]
    for kind in (ACCURACY, AGREEMENT):
        own = [group for group in labelled if problem_measure(group.problem) == kind]
        if decided := sum(group.right + group.wrong for group in own):
            figures[kind.key] = sum(group.right for group in own) / decided
    if calls := sum(rollout.trajectory.calls for rollout in rollouts):
        figures["mean_calls"] = calls / len(rollouts)
    if any(group.problem.is_episode for group in groups):
        figures["mean_turns"] = fmean(len(rollout.trajectory.turns) for rollout in rollouts)
    if settings.hints or settings.retry:
        figures["hinted_groups"] = len(experience.helped)
    if settings.replay or settings.retry:
        figures["rescued_groups"] = experience.rescued
    if settings.asynchronous:
        figures["staleness"] = step - min(rollout.step for rollout in rollouts)
    return figures


def diagnose(steps: History, settings: RlSettings) -> str | None:
    """Why these steps gave no learning signal and what to change, or None if they gave one."""

    def mean(name: str, otherwise: float = 0.0) -> float:
        return fmean([step[name] for step in steps if name in step] or [otherwise])

    if mean("truncated") >= 0.95:
        scheduled = token_budget(settings, int(steps[-1]["step"]) - 1) < settings.max_tokens
        budget = "rl.length_schedule" if scheduled else "rl.max_tokens"
        return f"Nearly every rollout is cut off. Raise {budget}, or train longer in SFT."
    if mean("undecided") >= 0.95 and mean("mean_turns"):
        return "The environment or the grader fails on nearly every rollout. See the warnings."
    if mean("undecided") >= 0.95:
        return "The grader fails on nearly every rollout. Try it on some with `nightschool grade`."
    silent = not mean("informative")
    shares = {
        step[kind.key] for step in steps for kind in (ACCURACY, AGREEMENT) if kind.key in step
    }
    if silent and shares == {1}:
        return (
            "Every group is flat, because every rollout is right. Add harder problems, or add "
            "`hard` to rl.routes."
        )
    if mean("entropy", 1.0) < COLLAPSED_ENTROPY:
        return (
            "Entropy has collapsed, so a problem's rollouts are all but the same. Lower "
            "rl.learning_rate, raise rl.temperature, or set rl.kl."
        )
    if silent and shares == {0}:
        return (
            "No rollout is right, so no group has anything to teach. Set rl.hints or rl.retry, add "
            "`easy` to rl.routes, or train longer in SFT."
        )
    if silent and mean("flat") < 1:
        return "No group passes the filter. Widen rl.filter, or raise its rounds or rl.rollouts."
    if silent:
        return (
            "Every group is flat: a problem's rollouts all earn the same reward. Raise "
            "rl.rollouts or rl.temperature."
        )
    return None


def reward_hacking(
    steps: History, dev: History, dev_size: int, kind: Measure = ACCURACY
) -> str | None:
    """A warning if reward has climbed and stayed up, while dev accuracy has fallen from its best.

    `dev` lists each evaluation's `step` and `accuracy`. Each change must stand out from its noise.
    """
    best, last = max(dev, key=lambda each: (each["accuracy"], each["step"])), dev[-1]
    rewards = [each["reward"] for each in steps if each["step"] <= last["step"]]
    if best is last or (window := min(REWARD_STEPS, len(rewards) // 2)) < 2:
        return None
    first, latest = rewards[:window], rewards[-window:]
    at_best = rewards[: max(window, int(best["step"]))][-window:]
    spread = sum(each["accuracy"] * (1 - each["accuracy"]) for each in (best, last))
    # The nth look compares n pairs. At this level, all looks together err in under 5% of runs.
    least_fall = NormalDist().inv_cdf(1 - 0.025 / (len(dev) - 1) ** 3) * sqrt(spread / dev_size)
    has_fallen = best["accuracy"] - last["accuracy"] > least_fall
    if not (has_fallen and _is_higher(latest, first) and not _is_higher(at_best, latest)):
        return None
    return (
        f"{REWARD_HACKING} {kind.name} on dev falls. "
        f"Reward has risen from {fmean(first):.2f} to {fmean(latest):.2f}, and "
        f"dev has fallen from {best['accuracy']:.1%} at step {best['step']:.0f} to "
        f"{last['accuracy']:.1%} at step {last['step']:.0f}. The model may be earning reward "
        "without solving. Check the graders and rl.rewards, and the audit in curate's manifest."
    )


def _is_higher(one: list[float], other: list[float]) -> bool:
    """Whether one sample's mean exceeds the other's by more than twice the standard error."""
    return fmean(one) - fmean(other) > 2 * sqrt((variance(one) + variance(other)) / len(one))


def write_health(path: Path, history: History) -> None:
    """Write the history as a CSV file, for `dvc plots`."""
    columns = dict.fromkeys(name for step in history for name in step)
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, list(columns))
        table.writeheader()
        table.writerows(history)
