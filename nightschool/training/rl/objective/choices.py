"""The advantage function and the loss that the settings name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from nightschool.config.stages.rl_objective import TurnCredit
from nightschool.training.rl.objective import (
    cispo,
    grpo,
    nft,
    nsr,
    rloo,
    seed_grpo,
    spo,
    tba,
    turns,
)
from nightschool.training.rl.objective.plugins import plugin_advantage, plugin_loss
from nightschool.types.objective import Advantage, Loss

ADVANTAGES: dict[str, Advantage] = {
    "grpo": grpo.grpo,
    "dr_grpo": grpo.dr_grpo,
    "nsr": nsr.advantage,
    "rloo": rloo.advantage,
    "spo": spo.advantage,
    "seed_grpo": seed_grpo.advantage,
    "nft": nft.advantage,
    "tba": tba.advantage,
}
FOR_TURNS = {"discounted": turns.discounted, "gigpo": turns.gigpo, "stratified": turns.stratified}


@dataclass(frozen=True)
class PolicyLoss:
    function: Loss | None = None
    """Without one, the loss is TRL's clipped objective."""
    trl: Mapping[str, object] = field(default_factory=lambda: {"loss_type": "dapo"})
    """Arguments of TRL's `GRPOConfig`. They also decide how the KL penalty is averaged."""
    drops_truncated: bool = False
    """Whether rollouts that were cut off are left out of the loss."""
    skips_zeros: bool = True
    """Whether a rollout with no advantage is known to give no gradient."""

    @property
    def on_sequences(self) -> bool:
        return self.trl.get("importance_sampling_level") == "sequence"


LOSSES = {
    "grpo": PolicyLoss(trl={"loss_type": "grpo"}),
    "dr_grpo": PolicyLoss(trl={"loss_type": "dr_grpo"}),
    "dapo": PolicyLoss(
        trl={"loss_type": "dapo", "epsilon": 0.2, "epsilon_high": 0.28}, drops_truncated=True
    ),
    "gspo": PolicyLoss(
        trl={
            "loss_type": "grpo",
            "importance_sampling_level": "sequence",
            "epsilon": 3e-4,
            "epsilon_high": 4e-4,
        }
    ),
    "cispo": PolicyLoss(cispo.loss),
    "nft": PolicyLoss(nft.loss),
    "tba": PolicyLoss(tba.loss),
}


def choose_advantage(name: str, root: Path, turn_credit: TurnCredit) -> Advantage:
    if name in FOR_TURNS:
        return partial(FOR_TURNS[name], turn_credit)
    return ADVANTAGES.get(name) or plugin_advantage(root, name)


def choose_loss(name: str, root: Path) -> PolicyLoss:
    return LOSSES.get(name) or PolicyLoss(plugin_loss(root, name), skips_zeros=False)
