"""The settings that several stages share."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    PositiveInt,
    StringConstraints,
    field_validator,
)

from nightschool.config.answer_format import BOXED, AnswerFormat, instruction
from nightschool.config.base import Section
from nightschool.config.tools import ToolSettings

ModelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
"""A model on the Hugging Face hub, as `owner/name` or `owner/name@revision`, or a folder."""

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Route = Literal["easy", "learnable", "hard"]

_GIVEN_TO_TEMPLATES = ("messages", "tools", "add_generation_prompt", "bos_token", "eos_token")


class ModelSettings(Section):
    name: ModelName = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """The base model: a folder, a hub name as `owner/name`, or `owner/name@revision`."""
    image_size: Annotated[int, Field(ge=32)] | None = None
    """The side, in pixels, of the square that a vision-language model's images are scaled to fit or
    to equal in area. With `null` its own processor decides. See docs/images.md."""
    start: Literal["base", "champion"] = "base"
    """The weights that training starts from. With `champion`, it goes on from the champion's, on
    the new problems and a share of the old. See docs/warm-start.md."""
    replay: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The share of the old problems that a warm start trains on again, beside the new."""
    warm_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The share of `sft.learning_rate` and `distill.learning_rate` that a warm start trains at."""
    restart_every: PositiveInt | None = None
    """With `start: champion`, train from the base model on every Nth night that has new training
    problems. With `null`, every such night goes on from the champion."""


class PromptSettings(Section):
    system: str = instruction(BOXED)
    """The system message of every prompt. Left out, it asks for the form that `answer` names. Send
    the same one when you serve the model."""
    answer: AnswerFormat = BOXED
    """The form of a final answer: `boxed` for `\\boxed{}`, `plain` for the answer alone, or a
    pattern such as `Answer: {answer}`. See docs/tasks.md#the-answers-form."""
    tools: ToolSettings | None = None
    """The tools that a model may call while it answers. With `null` it has none. See
    docs/tools.md."""
    max_tokens: PositiveInt | None = None
    """The most tokens in an answer, for the whole run. Each stage's `max_tokens` that you leave out
    takes this value, as does that of a source's teacher, and each `max_length` takes 1,536 more,
    for the prompt. With `null`, they keep their own defaults."""
    template_options: dict[str, bool | int | float | str] = {}
    """Variables for the chat template, such as `{enable_thinking: false}`. They are saved in the
    template of each model that is made. See docs/chat-templates.md#options."""

    chat_template: ModelName | None = None
    """A chat template to use in place of the base model's: a `.jinja` file, or a model to take it
    from, as a hub name or a folder. It is saved with each model that is made. See
    docs/chat-templates.md#another-template."""

    @field_validator("template_options", mode="before")
    @classmethod
    def _can_be_set_in_a_template(cls, options: object) -> object:
        for name, value in options.items() if isinstance(options, dict) else ():
            if not str(name).isidentifier() or name in _GIVEN_TO_TEMPLATES:
                raise ValueError(f"{name} is not a variable that you can set")
            if not isinstance(value, bool | int | float | str):
                raise ValueError(f"{name} must be true, false, a number or text")
            if value in ("False", "false", "no", "off"):
                raise ValueError(
                    f"{name} is text, which a template takes for true. Write false, unquoted"
                )
        return options


class Lora(Section):
    """A LoRA adapter, which is merged into the model before that is saved."""

    rank: PositiveInt = 16
    """The rank of the LoRA adapter's matrices."""
    alpha: PositiveInt = 32
    """LoRA's alpha. The adapter's update is scaled by `alpha` / `rank`."""
    targets: Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1)] | None = None
    """The linear layers to adapt, each by the end of its name, such as `[q_proj, v_proj]`. With
    `null`, every one but the output layer is adapted."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The dropout on the adapter's input. DPO, RL and on-policy distillation train without dropout,
    and refuse it."""
    frozen_bits: Literal[16, 4] = 16
    """The bits of each frozen weight during training. 16 is bf16, or fp32 on a device without fast
    bf16, such as a CPU. 4 is QLoRA, which needs the `bitsandbytes` extra. Either way, the adapter
    is merged into the original weights."""
