"""The names of RL's advantages and losses, and the pair that each `rl.method` stands for."""

from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, TypeAdapter

from nightschool.config.base import PluginName, Section

MethodName = Literal[
    "grpo", "dr_grpo", "dapo", "gspo", "nsr", "rloo", "spo", "seed_grpo", "cispo", "nft", "tba"
]
BuiltInAdvantage = Literal["grpo", "dr_grpo", "nsr", "rloo", "spo", "seed_grpo", "nft", "tba"]
TurnAdvantage = Literal["discounted", "gigpo", "stratified"]
BuiltInLoss = Literal["grpo", "dr_grpo", "dapo", "gspo", "cispo", "nft", "tba"]


class Pair(NamedTuple):
    advantage: BuiltInAdvantage
    loss: BuiltInLoss


METHODS: dict[MethodName, Pair] = {
    "grpo": Pair("grpo", "grpo"),
    "dr_grpo": Pair("dr_grpo", "dr_grpo"),
    "dapo": Pair("grpo", "dapo"),
    "gspo": Pair("grpo", "gspo"),
    "nsr": Pair("nsr", "grpo"),
    "rloo": Pair("rloo", "grpo"),
    "spo": Pair("spo", "dapo"),
    "seed_grpo": Pair("seed_grpo", "dr_grpo"),
    "cispo": Pair("grpo", "cispo"),
    "nft": Pair("nft", "nft"),
    "tba": Pair("tba", "tba"),
}

CLIPPED_LOSSES = ("grpo", "dr_grpo", "dapo", "gspo")
"""The losses that TRL computes, with its `epsilon` and `epsilon_high`."""


def _one_of_or_a_plugin(names: tuple[str, ...]) -> AfterValidator:
    def checked(name: str) -> str:
        if name in names:
            return name
        if ".py" in name or ":" in name:
            return TypeAdapter[str](PluginName).validate_python(name)
        raise ValueError(
            f"{name} is not built in. Choose from {', '.join(names)}, or name a function of "
            "yours, as in plugins/mine.py:function"
        )

    return AfterValidator(checked)


AdvantageName = Annotated[
    str, _one_of_or_a_plugin((*get_args(BuiltInAdvantage), *get_args(TurnAdvantage)))
]
LossName = Annotated[str, _one_of_or_a_plugin(get_args(BuiltInLoss))]


class SftTerm(Section):
    weight: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The SFT loss's share of the whole loss in the first step. RL's loss has the rest."""
    final_weight: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """That share in the last step. It moves there in a straight line."""


class ProcessReward(Section):
    credit: Literal["pure", "progress"] = "pure"
    """How the steps' scores become credit. `pure` pays about the worst step's score, at that step
    (PURE). `progress` pays each step its rise in the score (PAV)."""
    weight: PositiveFloat = 1.0
    """The weight of that credit, beside the outcome's advantage."""


class TurnCredit(Section):
    discount: Annotated[float, Field(ge=0, le=1)] = 0.95
    """What a reward is worth to the turn before it, under `discounted` and `gigpo`."""
    turn_weight: NonNegativeFloat = 1.0
    """The weight of a turn's own advantage under `gigpo`, beside its episode's."""
    stratum_weight: Annotated[float, Field(ge=0, le=1)] = 0.8
    """The share of `stratified` that compares only episodes with as many turns."""
