"""The settings of merge, distill and quantize, which make a model briefer or smaller."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, overload

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    model_validator,
)

from nightschool.config.base import Switchable
from nightschool.config.general import ModelName
from nightschool.config.stages.sampling import Share
from nightschool.config.stages.training import Supervised
from nightschool.config.stages.trl_arguments import Loss

EARLIER = ("base", "sft", "prefer")
"""The stages whose models can be merged with the RL policy."""


@overload
def listed(choices: str | Sequence[str] | None) -> list[str]: ...
@overload
def listed(choices: float | Sequence[float]) -> list[float]: ...
def listed(choices: object) -> list[Any]:
    """A setting that holds null, one value or a list, as a list without repeats."""
    if isinstance(choices, list):
        return list(dict.fromkeys(choices))
    return [] if choices is None else [choices]


def _one_or_more(kind: Any) -> BeforeValidator:
    """Validate one `kind` or a list of them. A union would report a mistake once per member."""
    several: Any = Annotated[list[kind], Field(min_length=1)]

    def validate(value: object) -> object:
        shape = several if isinstance(value, list) else kind
        return TypeAdapter(shape).validate_python(value, strict=True)

    return BeforeValidator(validate)


def _stage_or_model(name: str) -> str:
    if name not in EARLIER and "/" not in name:
        raise ValueError(
            f"{name} is none of {', '.join(EARLIER)}. Name another model as owner/name or ./folder"
        )
    return name


MergeMethod = Literal["linear", "slerp", "task_arithmetic", "ties", "dare_ties"]
Density = Annotated[float, Field(gt=0, le=1)]
Partner = Annotated[ModelName, AfterValidator(_stage_or_model)]
Partners = Annotated[Partner | list[Partner], _one_or_more(Partner)]
Scheme = Literal["W8A16", "W4A16", "W4A16_ASYM", "W8A8", "FP8"]
Rounding = Literal["gptq", "awq", "rtn"]
GgufType = Literal["F16", "Q8_0", "Q4_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M"]


def is_k_quant(kind: str) -> bool:
    """Whether a GGUF type is one of llama.cpp's mixtures, which take an importance matrix."""
    return "_K" in kind


class Choosing(Switchable):
    """The settings of a stage that makes several candidate models and picks one on dev."""

    margin: Share = 0.01
    """How much accuracy on dev the stage may give up to keep a cheaper candidate. 0.01 is one
    percentage point, or for demonstrations 1% of the loss."""
    max_tokens: PositiveInt = 512
    """The most tokens in a candidate's answer to a dev problem."""


class MergeSettings(Choosing):
    method: Annotated[MergeMethod | list[MergeMethod], _one_or_more(MergeMethod)] = "linear"
    """The mergekit method, or a list of methods to try. `task_arithmetic`, `ties` and `dare_ties`
    merge each model's difference from the base model."""
    partner: Annotated[str | list[str | list[str]], _one_or_more(Partners)] = "sft"
    """The model to merge with the RL policy: `base`, `sft`, `prefer`, a hub model as `owner/name`,
    or `./folder`. Each entry of a list is tried in turn. A list within the list is merged all at
    once, in equal shares, by any method but `slerp`."""
    weights: Annotated[list[Share], Field(min_length=1)] = [0.5]
    """The RL policy's weights to try in a merge. The partners share what is left of 1."""
    density: Annotated[float | list[float], _one_or_more(Density)] = 0.8
    """The share of each model's difference from the base model that `ties` and `dare_ties` keep,
    above 0 and at most 1, or a list of shares to try."""

    def groups(self) -> list[tuple[str, ...]]:
        """Each set of models to merge with the policy. A list within the list is one set."""
        entries = self.partner if isinstance(self.partner, list) else [self.partner]
        return list(dict.fromkeys(tuple(listed(entry)) for entry in entries))

    def outsiders(self) -> list[str]:
        """The partners that are hub names or folders, and not models of this workspace's stages."""
        return listed([name for group in self.groups() for name in group if name not in EARLIER])

    @model_validator(mode="after")
    def _slerp_takes_two(self) -> Self:
        if "slerp" in listed(self.method) and any(len(group) > 1 for group in self.groups()):
            raise ValueError("slerp takes one partner at a time. Use another method for a group")
        return self


class DistillSettings(Supervised):
    method: Literal["logits", "text", "on_policy"] = "logits"
    """What the student learns from. `logits`: the teacher's distribution at each token of the
    traces. `text`: the teacher's right answers to the training problems. `on_policy`: the teacher's
    distribution at each token of the student's own answers."""
    student: ModelName | None = None
    """The model to train, as a hub name or a folder. With `null`, the student is a pruned copy
    of the teacher."""
    prune: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of the teacher's layers to remove when `student` is `null`. Above 0, at least one
    goes. Those that change the direction of the hidden state least, on 16 traces, go first."""
    prune_width: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of each MLP's channels to remove from the student, rounded to a width that the
    quantizers' groups divide. Those that add least to the hidden state go first."""
    vocabulary: PositiveInt | None = None
    """The number of tokens that the student keeps: those of the training data, and then the
    commonest. It keeps more if the training data needs more. With `null` it keeps them all."""
    rounding: Literal["Q4_0", "W4A16", "W4A16_ASYM"] | None = None
    """The GGUF type or the scheme whose rounding the student trains with, so that it keeps its
    accuracy in 4 bits. Give quantize the same one. With `null` it trains unrounded."""
    temperature: PositiveFloat = 1.0
    """The temperature that softens the teacher's and the student's distributions in the loss, and
    at which `text` and `on_policy` sample."""
    label_weight: Share = 0.5
    """The share of the `logits` method's loss that is cross-entropy on the trace. The rest is the
    KL divergence from the teacher."""
    beta: Share = 1.0
    """The divergence that the `on_policy` method minimises: 1 is reverse KL, 0 is forward KL, and a
    value between them gives the generalised Jensen-Shannon divergence."""
    retries: NonNegativeInt = 4
    """How many samples the `text` method draws from the teacher for a problem whose greedy answer
    was wrong."""
    max_tokens: PositiveInt = 512
    """The most tokens in a sample of the `text` and `on_policy` methods, and in the answers on dev
    by which a budget compares its students."""
    max_length: PositiveInt = 2048
    """The most tokens in a training example, prompt included. A longer one is left out and counted.
    With `on_policy`, a prompt must leave room for `max_tokens` within it."""

    @property
    def loss_kind(self) -> Loss:
        return self.method

    @property
    def rounds_weights(self) -> bool:
        return self.rounding is not None


class QuantizeSettings(Choosing):
    scheme: Annotated[Scheme | list[Scheme], _one_or_more(Scheme)] = "W8A16"
    """The bits of the weights (W) and of the activations (A), or a list of schemes to try. See
    docs/compression.md#quantize."""
    method: Annotated[Rounding | list[Rounding], _one_or_more(Rounding)] = "gptq"
    """The quantization algorithm, or a list to try. `gptq` and `awq` calibrate on the traces, and
    `rtn` rounds each weight to the nearest value."""
    samples: PositiveInt = 256
    """The most traces that `gptq`, `awq` and a K-quant's importance matrix calibrate on."""
    max_length: PositiveInt = 2048
    """The most tokens in a calibration trace, prompt included. A longer trace is not used."""
    gguf: Annotated[GgufType | list[GgufType], _one_or_more(GgufType)] | None = None
    """The type of GGUF file to export for llama.cpp and Ollama, or a list of types to try. With
    `null`, none is written. See docs/gguf.md."""
