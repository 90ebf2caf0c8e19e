"""The settings of the scorer stage, and of the search stage that puts the scorer to use."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from nightschool.config.base import Switchable
from nightschool.config.general import ModelName
from nightschool.config.stages.data import Source, Text
from nightschool.config.stages.sampling import Beam, Decoding, Steps
from nightschool.config.stages.training import Supervised
from nightschool.config.stages.trl_arguments import Loss

ScorerKind = Literal["outcome", "pairwise", "process", "generative"]
Reduction = Literal["min", "last", "mean"]
StrategyName = Literal["majority", "best_of_n", "weighted_vote", "beam"]


class ScorerSettings(Supervised, Decoding, Steps):
    enabled: bool = False
    """Whether to train a scorer."""
    kind: ScorerKind = "outcome"
    """`outcome` learns whether a response is right, `pairwise` which of two is better, `process`
    whether each step can still lead to a right answer, and `generative` to say Yes or No."""
    model: ModelName | None = None
    """The causal language model that the scorer starts from, as a hub name or a folder. With
    `null`, it is the model that RL starts from."""
    labels: Text | None = None
    """Your own labelled responses or pairs: a file, a folder, or an `s3://` or `hf://` address.
    With `null`, the scorer learns from graded samples of the model that RL starts from."""
    reasoning: bool = True
    """Whether the scorer reads a response's reasoning. If not, it reads only what follows the last
    `</think>` or tool's result."""
    reduce: Reduction = "min"
    """How a process scorer's scores of the steps become the score of the response."""
    likelihood: NonNegativeFloat = 1.0
    """The weight, in a process scorer's log-odds, of its own log-probability of the least likely
    token so far. It learns from far fewer labels with that. See docs/scorer.md#kinds."""

    problems: PositiveInt | None = None
    """The most training problems to sample, chosen by hash. With `null`, all of them."""
    samples: Annotated[int, Field(ge=2)] = 8
    """The responses to sample for each problem."""
    temperature: PositiveFloat = 1.0
    """The temperature at which responses and completions are sampled."""
    max_tokens: PositiveInt = 512
    """The most tokens in a response. One that is cut off is left out. Left out, it is
    `evaluate.max_tokens`."""
    dev_problems: PositiveInt = 256
    """The most dev problems on whose samples the scorer is measured, chosen by hash."""

    epochs: PositiveFloat = 1.0
    """The passes over the responses or pairs. It may be a fraction."""
    batch_size: PositiveInt = 16
    """The responses or pairs in one optimiser step, over all processes."""
    margin: NonNegativeFloat = 0.0
    """The lead over the worse response that the pairwise loss asks of the better one."""
    center: NonNegativeFloat = 0.01
    """The weight of the pairwise loss's penalty on the square of a pair's summed scores, which
    keeps scores near 0."""

    @property
    def loss_kind(self) -> Loss:
        return "scorer"

    @field_validator("labels")
    @classmethod
    def _can_be_a_source(cls, path: str | None) -> str | None:
        return path and Source(path=path).path

    @model_validator(mode="after")
    def _can_see_the_steps(self) -> Self:
        if self.kind == "process" and not self.reasoning:
            raise ValueError("a process scorer scores the reasoning. Leave reasoning at true")
        return self


class SearchSettings(Decoding, Beam, Switchable):
    enabled: bool = False
    """Whether to compare ways to search with the scorer. Left out, it is `scorer.enabled`."""
    strategies: Annotated[list[StrategyName], Field(min_length=1)] = [
        "majority",
        "best_of_n",
        "weighted_vote",
    ]
    """The strategies to compare with the greedy answer. `beam` needs a process scorer."""
    samples: Annotated[int, Field(ge=2)] = 8
    """The most samples for one answer. Each strategy is tried with this many, and with each lower
    power of 2."""
    temperature: PositiveFloat = 0.7
    """The temperature at which responses are sampled."""
    max_tokens: PositiveInt = 512
    """The most tokens in a response. Left out, it is `evaluate.max_tokens`."""
    problems: PositiveInt | None = None
    """The most problems of dev, and of test, chosen by hash. With `null`, all of them."""
    tokens: PositiveInt | None = None
    """The budget: the mean tokens that one answer may take, those that the scorer reads included.
    The best strategy on dev within it is chosen. With `null` there is no limit."""
    precision: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of the answers given that should be right. The model abstains below the confidence
    that reaches this on dev. With `null` it never abstains."""
