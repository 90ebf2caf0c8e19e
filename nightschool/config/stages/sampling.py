"""The settings of difficulty, select, synthesize and evaluate, which mainly sample a model."""

import os
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    field_validator,
    model_validator,
)

from nightschool.config.base import Section, Switchable
from nightschool.config.endpoint import ServedModel
from nightschool.config.general import Lora, ModelName, Route

Share = Annotated[float, Field(ge=0, le=1)]


def _by_its_shape(model: object) -> str | ServedModel:
    """Pick the union's member by the value's shape, so that a mistake is reported once."""
    if isinstance(model, dict | ServedModel):
        return ServedModel.model_validate(model)
    return TypeAdapter[str](ModelName).validate_python(model, strict=True)


def baseline_name(model: str | ServedModel) -> str:
    """The name that reports give a baseline. A served model's has its revision after an `@`."""
    if isinstance(model, str):
        return model
    return f"{model.model}@{model.revision}" if model.revision else model.model


class Decoding(Section):
    """How a stage samples responses from a model."""

    temperature: NonNegativeFloat = 0.7
    """The temperature at which responses are sampled. 0 is greedy decoding."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Top-p sampling: each token is drawn from the likeliest tokens whose probabilities add up to
    this. With 1, none is excluded."""
    max_tokens: PositiveInt = 512
    """The most tokens in one sampled response. A longer response is cut off."""


class Steps(Section):
    """How a response is divided into steps, and how those are labelled."""

    separator: Annotated[str, Field(min_length=1)] = "\n"
    """The text that ends a step. For paragraphs, write `"\\n\\n"` in double quotes."""
    completions: PositiveInt = 4
    """How many times the steps so far are completed, to find whether they can still lead to a right
    answer."""


class Beam(Section):
    """How beam search extends its beams."""

    branches: Annotated[int, Field(ge=2)] = 4
    """The next steps that are sampled for each beam. Beam search keeps `samples / branches` beams,
    or at least one."""
    step_tokens: PositiveInt = 64
    """The tokens that beam search samples for each step. Those after the step's end are wasted, and
    a longer step is scored in parts."""


class DifficultySettings(Decoding, Switchable):
    enabled: bool = True
    """Whether to measure pass rates. If not, nothing is sampled and every problem is
    `learnable`."""
    samples: PositiveInt = 8
    """The responses to sample from the base model for each training problem."""
    easy_from: Share = 1.0
    """The pass rate at or above which a problem is `easy`."""
    hard_up_to: Share = 0.0
    """The pass rate at or below which a problem is `hard`. A problem that is neither easy nor hard
    is `learnable`."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.hard_up_to >= self.easy_from:
            raise ValueError("hard_up_to must be less than easy_from")
        return self


class SelectSettings(DifficultySettings):
    enabled: bool = False
    """Whether to measure pass rates under the model that RL starts from. If not, RL goes by those
    of the difficulty stage. With `rl.enabled: false` nothing is measured."""
    samples: PositiveInt = 8
    """The responses to sample for each problem. Left out, it is `rl.rollouts`."""
    temperature: PositiveFloat = 1.0
    """The temperature at which responses are sampled. Left out, it is `rl.temperature`."""
    max_tokens: PositiveInt = 512
    """The most tokens in a response. One that is cut off counts as wrong. Left out, it is
    `rl.max_tokens`."""
    hard_up_to: Share = 0.0
    """The pass rate at or below which a problem is `hard`, unless its wrong responses earn
    different partial scores. A problem that is neither easy nor hard is `learnable`."""
    problems: PositiveInt | None = None
    """The most problems to measure, chosen by hash. The rest are left out of RL. With `null`, all
    are measured. Unlabelled problems are not sampled, do not count, and are never left out."""


class Example(Section):
    question: str
    """The question of a few-shot example."""
    response: str
    """The response that the example shows, in the form that the teacher should copy."""


class SelfTraining(Section):
    rounds: PositiveInt = 1
    """The most rounds of fine-tuning and sampling again. They end early when one finds no new
    trace."""
    learning_rate: PositiveFloat = 2e-5
    """The peak learning rate of each round's fine-tuning."""
    epochs: PositiveFloat = 2.0
    """The passes over the traces in each round. It may be a fraction."""
    batch_size: PositiveInt = 16
    """The traces in one optimiser step."""
    max_length: PositiveInt = 2048
    """The most tokens in a trace, prompt included. A longer one is not trained on."""
    lora: Lora | None = None
    """The LoRA adapter that each round trains. With `null`, every weight is trained."""


class TeacherSearch(Beam):
    scorer: ModelName
    """The process scorer that leads the search, as a folder or a hub name. The run's own scorer
    comes later, so this is a copy of an earlier one."""
    samples: Annotated[int, Field(ge=2)] = 8
    """The samples of each step, over all beams."""


class SynthesizeSettings(Decoding, Switchable):
    enabled: bool = True
    """Whether to ask a teacher for traces. If not, the traces are the worked solutions of all
    training problems, whatever their route."""
    teacher: ModelName | ServedModel | None = None
    """The model that writes traces: a hub name, a folder, or a section that names a model at
    `runtime.endpoint`. With `null`, the base model is its own teacher."""
    int8: bool = False
    """Whether a local teacher is rounded to int8 as it loads, and samples with integer kernels. It
    needs the embedded engine and an x86 CPU. See docs/methods.md#a-teacher-in-int8."""
    routes: Annotated[list[Route], Field(min_length=1)] = ["learnable", "hard"]
    """The training problems that get a trace, by the route that the difficulty stage gave them."""
    samples: PositiveInt = 4
    """The responses to sample from the teacher for each problem that is not `hard`."""
    hard_samples: PositiveInt = 8
    """The responses to sample from the teacher for each `hard` problem."""
    min_tokens: NonNegativeInt = 16
    """The fewest tokens in a teacher's trace. A shorter response is taken for a guess, and
    rejected."""
    solutions: Literal["first", "compete", "last"] = "first"
    """How a worked solution in the data ranks against the teacher's traces. `first`: it is used,
    and the teacher is not asked. `compete`: the shortest is used, which favours a weak teacher's
    lucky guesses. `last`: it is used only where the teacher fails."""
    few_shot: list[Example] = []
    """Examples to show the teacher before each question."""
    search: TeacherSearch | None = None
    """Beam search by the teacher, for the problems that its samples leave without a trace. With
    `null` there is none. See docs/scorer.md#search-as-a-teacher."""
    self_training: SelfTraining | None = None
    """Further rounds, in which the base model is fine-tuned on the traces so far and asked the
    problems that still lack one. It needs `teacher: null`. With `null` there are none. See
    docs/methods.md#self-training."""

    @field_validator("teacher", mode="before")
    @classmethod
    def _one_model(cls, teacher: object) -> object:
        return None if teacher is None else _by_its_shape(teacher)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_tokens > self.max_tokens:
            raise ValueError("min_tokens must not exceed max_tokens")
        if self.self_training and self.teacher:
            raise ValueError("in self_training the policy teaches itself. Set teacher to null")
        if self.int8 and isinstance(self.teacher, ServedModel):
            raise ValueError("a served teacher's precision is its server's. Set int8 to false")
        if self.search and isinstance(self.teacher, ServedModel):
            raise ValueError("a served teacher cannot go on from a prefix. Set search to null")
        return self


class ScalingSettings(Section):
    """Test-time scaling, which is off unless `samples` or `rounds` is above 1."""

    samples: PositiveInt = 1
    """The responses to sample for each test problem, for pass@k and majority vote. With 1, neither
    is measured."""
    temperature: PositiveFloat = 0.7
    """The temperature of the samples for pass@k and majority vote."""
    rounds: PositiveInt = 1
    """The rounds of multi-round thinking, in which the model is asked again with its previous
    answer. With 1, it is not measured."""
    problems: PositiveInt | None = None
    """The most test problems on which scaling is measured, chosen by hash. With `null`, all of
    them."""


class EvaluateSettings(Decoding):
    temperature: NonNegativeFloat = 0.0
    """The temperature of the one answer that each model gives to each problem. 0 is greedy
    decoding."""
    speed_trials: NonNegativeInt = 3
    """How many trials a speed is measured in. The final model and the base model take at least 2
    each, so that their figures have a spread. With 0, speed is not measured. See
    docs/evaluation.md#speed."""
    scaling: ScalingSettings = ScalingSettings()
    """Test-time scaling: how accuracy grows when more tokens are spent on each problem. See
    docs/evaluation.md#what-more-tokens-buy."""
    baselines: list[Annotated[ModelName | ServedModel, BeforeValidator(_by_its_shape)]] = []
    """Outside models that stand beside the run's own in every report, such as the teacher. Each is
    a hub name, a folder, or a section that names a model at `runtime.endpoint`. See
    docs/evaluation.md#baselines."""

    @field_validator("baselines")
    @classmethod
    def _each_once(cls, baselines: list[str | ServedModel]) -> list[str | ServedModel]:
        names = [os.path.normpath(baseline_name(each)) for each in baselines]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(
                f"{twice[0]!r} is listed twice. Remove one, or tell two served models of one name "
                "apart by their revision"
            )
        return baselines
