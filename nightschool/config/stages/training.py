"""The settings that all training stages share, and those of sft and prefer."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from nightschool.config.base import Switchable
from nightschool.config.general import Lora, Route
from nightschool.config.stages.data import Source, Text
from nightschool.config.stages.sampling import Decoding


class Training(Switchable):
    """The settings of every stage that trains a model."""

    learning_rate: PositiveFloat = 2e-5
    """The peak learning rate, from which it decays linearly. A warm-up takes the first 5% of the
    steps, except in on-policy distillation."""
    lora: Lora | None = None
    """The LoRA adapter to train on every linear layer. It starts afresh, and is merged before the
    model is saved. With `null`, every weight is trained."""
    optimizer: Literal["adamw", "adamw_8bit"] = "adamw"
    """The optimiser. `adamw_8bit` keeps its state in 2 bytes for each trained weight in place of 8,
    and needs the `bitsandbytes` extra."""


class Supervised(Training):
    """The settings of a stage that trains for a number of epochs over a fixed set of examples."""

    epochs: PositiveFloat = 2.0
    """The passes over the training examples. It may be a fraction."""
    batch_size: PositiveInt = 16
    """The training examples in one optimiser step, over all processes."""
    max_length: PositiveInt = 2048
    """The most tokens in a training example, prompt included. A longer one is left out and
    counted."""


class SftSettings(Supervised):
    dev_every: PositiveInt | None = None
    """The steps between two checks on the dev split. With `null` there are none."""


class PreferSettings(Supervised, Decoding):
    enabled: bool = False
    """Whether to run DPO. If not, the SFT model is passed on to RL."""
    pairs: Text | None = None
    """Your own preference pairs: a file, a folder, or an `s3://` or `hf://` address. With `null`,
    pairs are made from the SFT model's graded samples."""
    routes: Annotated[list[Route], Field(min_length=1)] = ["easy", "learnable", "hard"]
    """The training problems to sample pairs for, by the route that the difficulty stage gave
    them."""
    samples: Annotated[int, Field(ge=2)] = 8
    """The responses to sample from the SFT model for each problem, from which its pairs are
    made."""
    temperature: PositiveFloat = 1.0
    """The temperature at which the responses for pairs are sampled."""
    longer: Annotated[float, Field(gt=1)] | None = 1.5
    """How many times as long as the shortest right response another right one must be to be paired
    with it as the worse. With `null`, only wrong responses count as worse."""
    learning_rate: PositiveFloat = 1e-6
    """The peak learning rate, after a warm-up over 5% of the steps and before a linear decay."""
    epochs: PositiveFloat = 1.0
    """The passes over the pairs. It may be a fraction."""
    batch_size: PositiveInt = 16
    """The pairs in one optimiser step, over all processes."""
    max_length: PositiveInt = 2048
    """The most tokens in a pair's prompt and its longer response together. A longer pair is left
    out and counted."""
    beta: PositiveFloat = 0.1
    """DPO's beta. A larger value holds the model closer to its reference model."""
    label_weight: NonNegativeFloat = 0.0
    """The weight of an added cross-entropy loss on the chosen response, which DPO alone can make
    less likely."""
    pre_dpo: bool = False
    """Whether to train twice from the SFT model, the second time with the first result as the
    reference model (Pre-DPO)."""

    @field_validator("pairs")
    @classmethod
    def _can_be_a_source(cls, path: str | None) -> str | None:
        return path and Source(path=path).path
