"""The settings that all training stages share, and those of sft and prefer."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from nightschool.config.base import Switchable
from nightschool.config.general import Lora, Route
from nightschool.config.stages.data import Source, Text
from nightschool.config.stages.sampling import Decoding, Steps
from nightschool.config.stages.trl_arguments import Loss, argument_fault

Schedule = Literal["linear", "cosine", "constant"]


class Training(Switchable):
    """The settings of every stage that trains a model."""

    learning_rate: PositiveFloat = 2e-5
    """The peak learning rate, which `warmup` leads up to and `schedule` goes on from."""
    lora: Lora | None = None
    """The LoRA adapter to train. It starts afresh, and is merged before the model is saved. With
    `null`, every weight is trained."""
    optimizer: Literal["adamw", "adamw_8bit"] = "adamw"
    """The optimiser. `adamw_8bit` keeps its state in 2 bytes for each trained weight in place of 8,
    and needs the `bitsandbytes` extra."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's weight decay, on every trained weight but biases and normalisation layers."""
    trl: dict[str, JsonValue] = {}
    """Further arguments for TRL's trainer, such as `{max_grad_norm: 0.5}`. One that would have no
    effect is refused. See docs/methods.md#trls-arguments."""

    @property
    def loss_kind(self) -> Loss:
        return "text"

    @property
    def rounds_weights(self) -> bool:
        """Whether each step computes with rounded weights, and keeps the unrounded ones beside."""
        return False

    @model_validator(mode="after")
    def _takes_effect(self) -> Self:
        for name, value in self.trl.items():
            if fault := argument_fault(name, value, self.loss_kind, type(self).model_fields):
                raise ValueError(fault)
        if self.lora and self.lora.dropout and self.loss_kind not in ("text", "logits", "scorer"):
            raise ValueError(
                "lora.dropout must be 0 here, since this loss compares probabilities that dropout "
                "would disturb"
            )
        return self


class Supervised(Training):
    """The settings of a stage that trains for a number of epochs over a fixed set of examples."""

    epochs: PositiveFloat = 2.0
    """The passes over the training examples. It may be a fraction."""
    batch_size: PositiveInt = 16
    """The training examples in one optimiser step, over all processes."""
    max_length: PositiveInt = 2048
    """The most tokens in a training example, prompt included. A longer one is left out and
    counted."""
    warmup: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of the steps over which the learning rate rises from 0 to its peak. With `null` it
    is 0.05, or 0 in on-policy distillation."""
    schedule: Schedule = "linear"
    """The learning rate after the warm-up. `linear` and `cosine` decay to 0 at the end."""


class SftSettings(Supervised):
    dev_every: PositiveInt | None = None
    """The steps between checks of loss and accuracy on dev, which also run after the last step.
    With `null` there are none. See docs/methods.md#dev-checks."""
    dev_problems: PositiveInt = 256
    """The most dev problems in one check, chosen by hash. As many demonstrations may join them."""
    dev_max_tokens: PositiveInt = 512
    """The most tokens in an answer to a dev problem. Left out, it is `evaluate.max_tokens`."""
    keep: Literal["accuracy", "loss", "last"] = "accuracy"
    """The weights to keep when `dev_every` is set: those with the highest dev accuracy, those with
    the lowest dev loss, or the last. Where dev has only demonstrations, `accuracy` goes by loss."""
    train_tower: bool = False
    """Whether to train a vision-language model's tower and connector too. See docs/images.md."""


PreferenceLoss = Literal[
    "sigmoid",
    "sigmoid_norm",
    "hinge",
    "ipo",
    "robust",
    "udpo",
    "exo_pair",
    "nca_pair",
    "bco_pair",
    "sppo_hard",
    "apo_zero",
    "apo_down",
    "discopop",
]
"""TRL's DPO losses that are a mean over pairs, which micro-batches and ranks can split."""

SMOOTHED_LOSSES = ("robust", "udpo", "exo_pair")
"""The losses that read `label_smoothing`. At 0 the last is undefined, and the rest are sigmoid."""


class PreferSettings(Supervised, Decoding, Steps):
    enabled: bool = False
    """Whether to run DPO. If not, the SFT model is passed on to RL."""
    pairs: Text | None = None
    """Your own preference pairs: a file, a folder, or an `s3://` or `hf://` address. With `null`,
    pairs are made from the SFT model's graded samples."""
    rounds: PositiveInt = 1
    """The most rounds of sampling and training (iterated DPO). Each samples the last round's model,
    which is also its reference model. They end early when one finds no pair."""
    chosen: Literal["sample", "solution", "step"] = "sample"
    """The better response of a pair. `sample`: the model's shortest right one. `solution`: the
    problem's worked solution or demonstration, against each of the model's samples that differs
    from it (SPIN). `step`: a right step, against the first wrong step after the same start. See
    docs/scorer.md#pairs-of-steps."""
    routes: Annotated[list[Route], Field(min_length=1)] = ["easy", "learnable", "hard"]
    """The training problems to sample pairs for, by the route that the difficulty stage gave
    them."""
    samples: PositiveInt = 8
    """The responses to sample for each problem in each round, from which its pairs are made. It
    must be at least 2, unless `chosen` is `solution`."""
    temperature: PositiveFloat = 1.0
    """The temperature at which the responses for pairs are sampled."""
    longer: Annotated[float, Field(gt=1)] | None = 1.5
    """How many times as long as the shortest right response another right one must be to be paired
    with it as the worse. With `null`, only wrong responses count as worse."""
    learning_rate: PositiveFloat = 1e-6
    """The peak learning rate, which `warmup` leads up to and `schedule` goes on from."""
    epochs: PositiveFloat = 1.0
    """The passes over the pairs. It may be a fraction."""
    batch_size: PositiveInt = 16
    """The pairs in one optimiser step, over all processes."""
    max_length: PositiveInt = 2048
    """The most tokens in a pair's prompt and its longer response together. A longer pair is left
    out and counted."""
    loss: PreferenceLoss = "sigmoid"
    """The loss on a pair, by its name in TRL. `sigmoid` is DPO's own. See
    docs/methods.md#preference-losses."""
    label_smoothing: Annotated[float, Field(ge=0, lt=0.5)] = 0.0
    """The share of pairs that are taken to be the wrong way round. The losses `robust`, `udpo` and
    `exo_pair` need it above 0, and the others take none."""
    beta: PositiveFloat = 0.1
    """DPO's beta. A larger value holds the model closer to its reference model."""
    label_weight: NonNegativeFloat = 0.0
    """The weight of an added cross-entropy loss on the chosen response, which DPO alone can make
    less likely."""
    pre_dpo: bool = False
    """Whether each round trains twice from the same model, the second time with the first result as
    the reference model (Pre-DPO)."""

    @property
    def loss_kind(self) -> Loss:
        return "dpo"

    @field_validator("pairs")
    @classmethod
    def _can_be_a_source(cls, path: str | None) -> str | None:
        return path and Source(path=path).path

    @field_validator("loss", mode="before")
    @classmethod
    def _is_offered(cls, loss: object) -> object:
        if loss in ("aot", "aot_unpaired"):
            raise ValueError(
                f"{loss} sorts the pairs of a forward pass, so its result would depend on "
                "runtime.micro_batch_size and on the number of processes. Choose another loss"
            )
        if loss == "sft":
            raise ValueError("sft compares no responses. Add it to another loss by label_weight")
        return loss

    @model_validator(mode="after")
    def _smoothing_suits_the_loss(self) -> Self:
        if self.loss in SMOOTHED_LOSSES and not self.label_smoothing:
            raise ValueError(f"the loss {self.loss} needs a label_smoothing above 0, such as 0.1")
        if self.label_smoothing and self.loss not in SMOOTHED_LOSSES:
            raise ValueError(
                f"the loss {self.loss} would ignore label_smoothing. Leave that out, or choose "
                f"one of the losses {', '.join(SMOOTHED_LOSSES)}"
            )
        return self

    @model_validator(mode="after")
    def _pairs_can_be_made(self) -> Self:
        if self.pairs and self.rounds > 1:
            raise ValueError(
                "each of several rounds samples new pairs, and pairs gives fixed ones. Raise "
                "epochs in place of rounds, or set pairs to null"
            )
        if self.chosen != "solution" and self.samples < 2:
            raise ValueError(
                "samples must be at least 2, since a pair is a better and a worse sample. Raise "
                "it, or set chosen to solution"
            )
        if self.chosen != "sample" and self.pairs:
            raise ValueError(
                f"chosen: {self.chosen} makes its own pairs, and pairs gives others. Leave out one "
                "of the two"
            )
        usual = None, PreferSettings.model_fields["longer"].default
        if self.chosen == "solution" and self.longer not in usual:
            raise ValueError(
                "longer compares right samples, and under chosen: solution no sample is graded. "
                "Leave longer out"
            )
        if self.chosen == "step" and self.longer not in usual:
            raise ValueError("longer compares whole responses, not steps. Leave longer out")
        return self
