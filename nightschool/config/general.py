"""The settings that several stages share."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    PositiveInt,
    StringConstraints,
)

from nightschool.config.answer_format import BOXED, AnswerFormat, instruction
from nightschool.config.base import Section
from nightschool.config.tools import ToolSettings

ModelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
"""A model on the Hugging Face hub, as `owner/name` or `owner/name@revision`, or a folder."""

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Route = Literal["easy", "learnable", "hard"]


class ModelSettings(Section):
    name: ModelName = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """The base model: a folder, a hub name as `owner/name`, or `owner/name@revision`."""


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


class Lora(Section):
    """A LoRA adapter on every linear layer, which is merged into the model before that is saved."""

    rank: PositiveInt = 16
    """The rank of the LoRA adapter's matrices."""
    alpha: PositiveInt = 32
    """LoRA's alpha. The adapter's update is scaled by `alpha` / `rank`."""
    frozen_bits: Literal[16, 4] = 16
    """The bits of each frozen weight during training. 16 is bf16, or fp32 on a device without fast
    bf16, such as a CPU. 4 is QLoRA, which needs the `bitsandbytes` extra. Either way, the adapter
    is merged into the original weights."""
